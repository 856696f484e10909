"""Creating many Services at once."""

import threading
from concurrent.futures import ThreadPoolExecutor

from .observe import Addresses, first_byte, web_service

CREATORS = 8


def in_parallel(api, count, write):
    """`write` gets a client like `api`, and a number."""
    own = threading.local()

    def connect():
        own.api = api.another()

    with ThreadPoolExecutor(CREATORS, initializer=connect) as pool:
        return list(pool.map(lambda number: write(own.api, number), range(count)))


def add(stage, count, **options):
    """Returns once all answer."""
    api = stage.cluster.api
    with Addresses(api) as addresses:
        services = in_parallel(api, count, lambda own, _: own.create(web_service(**options)))
        for created in services:
            first_byte(addresses.of(created), 80)
    return services

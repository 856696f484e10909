"""What `kindlb top` costs the proxy.

h2load sends HTTP/1.1 on 32 connections for 1 s, to a kindlb that is confined as in proxies.py.
"""

import shutil
from contextlib import contextmanager, nullcontext

from harness.wait import wait_for

from . import proxies
from .figures import Target
from .proxy_loads import flat_out, plain
from .proxy_traffic import compare
from .rounds import Comparison

WATCHED, UNWATCHED = "with `top`", "without `top`"
# `top` takes a sample each second, so each run pays for one.
TIMING = {"warm_up": 0.05, "seconds": 1}


def top(stage):
    """One process serves both, in turn. `top` itself runs on the client's core."""
    kindlb = stage.serve_gateways(wrapper=proxies.confined(stage))
    proxy = proxies.gateway(stage, kindlb)
    stage.wait_until_quiet()

    def load(client, watcher):
        with watcher():
            return flat_out(client, proxy, "--h1", "--clients=32", *plain(proxy), **TIMING)

    watchers = {WATCHED: lambda: _running_top(stage), UNWATCHED: nullcontext}
    comparison = Comparison(WATCHED, UNWATCHED, Target(least=0.97))
    return compare(stage, "HTTP/1.1 requests under `top`", "/s", load, watchers, [comparison])


@contextmanager
def _running_top(stage):
    taskset, *cores = proxies.as_client(stage)
    process = stage.launcher.spawn("top", wrapper=(shutil.which(taskset), *cores))
    try:
        wait_for(lambda: process.output() or not process.is_running(), "the header of `top`")
        yield
        assert process.is_running(), f"`top` has ended: {process.log()}"
    finally:
        process.stop()

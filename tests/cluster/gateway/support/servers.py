"""HTTP servers that run in the test's own process."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from harness import netns
from harness.clients import host
from harness.observe import LOCALHOST


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        page = self.server.pages.get(self.path)
        if callable(page):
            page = page(self.headers)
        body = page if isinstance(page, bytes) else b""
        self.send_response({bytes: 200, str: 302}.get(type(page), 404))
        if isinstance(page, str):
            self.send_header("Location", page)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def serving(pages, place=host, address=LOCALHOST, tls=None, port=0):
    """`pages` has a body for each path, a string to redirect to, or a function that makes either
    from the request's headers. `asked` lists the requests.
    """
    with netns.entered(place.namespace):
        server = ThreadingHTTPServer((address, port), Handler)
    server.pages, server.asked = pages, []
    if tls:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
    thread = threading.Thread(target=server.serve_forever, args=[0.05])
    with server:
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()

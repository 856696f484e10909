"""A shop with a login at a second host, in the way of OIDC, and a page that opens a WebSocket."""

import base64
import hashlib
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from harness.wait import DEADLINE

LOGIN = "https://login.test"
WEBSOCKET_GUID = b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
# The image keeps the page loading until the WebSocket has been used both ways.
PAGE = """<p>Welcome, {user}</p><p id=news></p><img src=/slow>
<script>
  const socket = new WebSocket(`wss://${{location.host}}/socket`)
  socket.onmessage = message => {{ news.textContent = message.data; socket.send("thanks") }}
</script>"""
NEWS = "sent over a WebSocket"


@contextmanager
def serving(fetch_in_pod):
    """Both hosts, on port 80. The shop has `fetch_in_pod` redeem the login's code."""
    thanked = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            host, (path, _, query) = self.headers["Host"], self.path.partition("?")
            match f"https://{host}" == LOGIN, path, self.headers["Cookie"]:
                case True, "/authorize", _:
                    self.reply(302, Location=f"{query}?the-code")
                case True, "/token", _ if query == "the-code":
                    self.reply(200, "ann")
                case False, "/callback", _:
                    user = fetch_in_pod(f"{LOGIN}/token?{query}")
                    self.reply(302, Location="/", **{"Set-Cookie": f"user={user}; Secure"})
                case False, "/", None:
                    self.reply(302, Location=f"{LOGIN}/authorize?https://{host}/callback")
                case False, "/", cookie:
                    self.reply(200, PAGE.format(user=cookie.removeprefix("user=")))
                case False, "/socket", _:
                    self.exchange_messages()
                case False, "/slow", _:
                    thanked.wait(DEADLINE / 2)
                    self.reply(404)
                case _:
                    self.reply(404)

        def reply(self, status, text="", **headers):
            self.send_response(status)
            usual = {"Content-Type": "text/html", "Content-Length": len(text)}
            for name, value in (usual | headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(text.encode())

        def exchange_messages(self):
            key = self.headers["Sec-WebSocket-Key"].encode()
            accept = base64.b64encode(hashlib.sha1(key + WEBSOCKET_GUID).digest()).decode()
            upgrade = {"Upgrade": "websocket", "Connection": "Upgrade"}
            self.reply(101, **upgrade, **{"Sec-WebSocket-Accept": accept})
            self.wfile.write(bytes([0x81, len(NEWS)]) + NEWS.encode())
            if self.rfile.read(1):
                thanked.set()
            self.close_connection = True

    with ThreadingHTTPServer(("0.0.0.0", 80), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield
        finally:
            server.shutdown()

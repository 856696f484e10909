"""A server of releases, laid out as GitHub's, whose program is a shell script."""

import io
import platform
import subprocess
import tarfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
THIS_TARGET = f"{platform.machine()}-unknown-linux-gnu"
TARGETS = [
    f"{processor}-{system}"
    for processor in ("aarch64", "x86_64")
    for system in ("apple-darwin", "unknown-linux-gnu")
]


def program(version, target=THIS_TARGET):
    """Returns a kindlb that tells its version, and otherwise shows how it was called."""
    return f"""#!/bin/sh
# This one is for {target}.
[ "$1" != version ] || {{ echo kindlb {version}; exit; }}
printf 'called with'; printf ' <%s>' "$@"; echo
echo "sudo=${{SUDO_USER:+yes}} mode=$KINDLB_MODE engine=$DOCKER_HOST"
[ "$2" != --wrong ]
""".encode()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        site = self.server
        site.requests.append(self.path)
        path = self.path.removeprefix("/owner/kindlb/releases/")
        file = site.folder / path
        if path.startswith("latest/download/"):
            self.send_response(302)
            self.send_header("Location", f"{site.url}/download/v{site.latest}/{file.name}")
            self.end_headers()
        elif file.is_file():
            body = file.read_bytes()
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            site.before_body(file)
            self.wfile.write(body[: len(body) // 2] if file in site.broken_off else body)
        else:
            self.send_error(404)

    def log_message(self, *_):
        pass


class Site(HTTPServer):
    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.folder = folder
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.url = f"{self.origin}/owner/kindlb/releases"
        self.requests = []
        self.broken_off = set()
        self.before_body = lambda file: None
        self.latest = None

    def file(self, name):
        return self.folder / f"download/v{self.latest}" / name

    def archive(self, target=THIS_TARGET):
        return self.file(f"kindlb-{self.latest}-{target}.tar.gz")

    def publish(self, version, content=None, member="kindlb"):
        self.latest = version
        self.file("").mkdir(parents=True, exist_ok=True)
        for target in TARGETS:
            data = content or program(version, target)
            entry = tarfile.TarInfo(f"kindlb-{version}-{target}/{member}")
            entry.size = len(data)
            with tarfile.open(self.archive(target), "w:gz") as archive:
                archive.addfile(entry, io.BytesIO(data))
        self.file(f"kindlb-{version}-source.tar.xz").touch()
        finish = CHECKOUT / "scripts/packaging/finish-release"
        subprocess.run([finish, self.file(""), self.url, f"v{version}"], check=True)

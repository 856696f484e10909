"""The pods that answer the loads.

A pod on each worker runs nginx, iperf3 and sockperf on the last core.
"""

import os
import subprocess

from harness import manifests
from harness.pod import Pod

APP = "bench"
# The first port of each kind of server. Each lane has the next one.
SERVERS = {"http": 8000, "iperf3": 5200, "sockperf": 11100}
LANES = 8
# By this label a Service selects one pod alone.
POD_LABEL = "lab.local/pod"
# Here nginx answers with the address that the connection reached.
WHO = "/address"
# Here it stands for an authenticator. After a body, nginx would close its connection to that.
CHECK = "/check"
# Here it sends a file of zeros.
LARGE, LARGE_BYTES = "/large", 200_000_000


def start(cluster, image):
    """One pod on each worker, unless it is there."""
    pods = [Pod(cluster.api, f"{APP}-on-{node.name}") for node in cluster.workers]
    for pod, node in zip(pods, cluster.workers, strict=True):
        if not cluster.api.exists("pods", pod.name):
            _import(image, node)
            cluster.api.create(_manifest(pod.name, node))
    return pods


def _import(image, node):
    command = ["docker", "exec", "-i", node.name, "ctr", "-n", "k8s.io", "images", "import", "-"]
    with image.open() as archive:
        subprocess.run(command, stdin=archive, check=True, capture_output=True)


def _manifest(name, node):
    last_core = str(max(os.sched_getaffinity(0)))
    container = {
        "name": APP,
        "image": "lab.local/bench:1",
        "command": ["taskset", "-c", last_core, "sh", "-c", _script()],
        # The harness finds a pod's namespace by this variable.
        "env": [{"name": "POD_UID", "valueFrom": {"fieldRef": {"fieldPath": "metadata.uid"}}}],
        "startupProbe": {"tcpSocket": {"port": SERVERS["http"]}, "periodSeconds": 1},
    }
    manifest = manifests.pod(name, APP, containers=[container], nodeName=node.name)
    manifest["metadata"]["labels"][POD_LABEL] = name
    return manifest


def _script():
    def ports(kind):
        return range(SERVERS[kind], SERVERS[kind] + LANES)

    listeners = "".join(f"listen {port} backlog=4096; " for port in ports("http"))
    uses = "client_body", "proxy", "fastcgi", "uwsgi", "scgi"
    folders = "".join(f"{use}_temp_path /tmp; " for use in uses)
    answers = f"location / {{ return 200 ok; }} location = {WHO} {{ return 200 $server_addr; }}"
    answers += f" location = {CHECK} {{ return 204; }}"
    answers += f" location = {LARGE} {{ root /tmp; sendfile on; }}"
    nginx = (
        "daemon off; master_process off; pid /tmp/pid; events { worker_connections 8192; } "
        f"http {{ {folders}access_log off; keepalive_requests 100000000; "
        f"server {{ {listeners}{answers} }} }}"
    )
    return "\n".join(
        [
            *(f"iperf3 --server --port {port} >/dev/null &" for port in ports("iperf3")),
            *(f"sockperf server --tcp -p {port} >/dev/null &" for port in ports("sockperf")),
            f"truncate -s {LARGE_BYTES} /tmp{LARGE}",
            f"echo '{nginx}' >/tmp/nginx.conf && exec nginx -e stderr -c /tmp/nginx.conf",
        ]
    )

"""How long the commands take, among 10 objects and among 1,000.

Half of the objects are Services in pod mode, and half are Ingresses. A time runs from the start of
the process to its end, for `top` to its first table, and for `start` and `restart` until a `wait`
for all objects has ended too. `start` writes every status, and `stop` takes them away.
"""

import time
from threading import Timer

from cli.support.shell import Shell
from harness import ingress
from harness.cluster import TEST_LABEL
from harness.specs import NO_NODE_PORTS
from harness.wait import wait_for

from .creating import in_parallel
from .figures import Figure
from .observe import PATIENCE, POD_MODE, milliseconds_since, web_service

FEW, MANY, RUNS = 10, 1000, 3
COMMANDS = "status", "status -o json", "url s0", "wait", "doctor", "doctor s0"


def commands(stage):
    stage.clear()
    shell, backend, made = Shell(stage.launcher), stage.gateways.pods(), 0
    try:
        for count in FEW, MANY:
            _add_pairs(stage, backend, range(made, count // 2))
            made = count // 2
            for what, values in _timings(stage):
                yield Figure(f"`{what}`", "ms", f"{count:,} objects", values)
    finally:
        shell.end_background_daemons()


def _add_pairs(stage, backend, numbers):
    def create(api, at):
        name = f"s{numbers[at]}"
        api.create(web_service(name=name, annotations=POD_MODE, **NO_NODE_PORTS))
        rule = ingress.rule(f"{name}.test", ingress.path("/", backend.name))
        manifest = ingress.manifest(rule, name=f"i{numbers[at]}")
        manifest["metadata"]["labels"] = {TEST_LABEL: "test"}
        api.create(manifest)

    in_parallel(stage.cluster.api, len(numbers), create)


def _timings(stage):
    def succeed(*commands):
        for command in commands:
            kindlb = stage.launcher.spawn(*command.split())
            # With a timeout, `wait` would look only every 50 ms.
            limit = Timer(PATIENCE, kindlb.process.kill)
            limit.start()
            status = kindlb.process.wait()
            limit.cancel()
            assert status == 0, kindlb.output() + kindlb.log()

    def top():
        kindlb = stage.launcher.spawn("top")
        wait_for(lambda: "s0" in kindlb.output(), "the first table of `top`")
        kindlb.stop()

    def timed(action, *arguments):
        stage.wait_until_quiet()
        start = time.monotonic()
        action(*arguments)
        return milliseconds_since(start)

    wait = f"wait --timeout={PATIENCE}s"
    yield "start", [timed(succeed, "start --forwarder=host", wait)]
    for command in COMMANDS:
        yield command, [timed(succeed, command) for _ in range(RUNS)]
    yield "top", [timed(top) for _ in range(RUNS)]
    yield "restart", [timed(succeed, "restart", wait) for _ in range(RUNS)]
    yield "stop", [timed(succeed, "stop")]

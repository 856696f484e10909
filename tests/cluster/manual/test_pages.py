"""Each page's commands succeed, and print what it shows."""

import json
import re
import shlex
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

from cli.support.shell import Shell
from harness import ingress, lab
from harness.cluster import Cluster
from harness.imitation import imitated
from harness.manifests import tcp
from harness.wait import eventually
from ingress.support import traefik

from .support.pages import HOW_TO, QUICK_START, only_section, sections

# They boot a cluster, which they share.
pytestmark = pytest.mark.extended

WELCOME = "<title>Welcome to nginx!</title>"
CHART = Path(__file__).parent / "chart"

CI = sections(HOW_TO / "ci.md")
DESKTOPS = sections(HOW_TO / "macos-and-wsl2.md")


@pytest.fixture
def imitate(new_terminal, launcher):
    """The runtime outlives the test's daemon, which needs it to clean up."""
    with ExitStack() as stack:
        yield lambda name: stack.enter_context(imitated(name))
        Shell(launcher).end_background_daemons()
        launcher.stop_all()


def with_chart(terminal):
    shutil.copytree(CHART, terminal.folder / "chart")
    return terminal


def test_no_page_or_section_lacks_a_test():
    tests = Path(__file__).read_text()

    assert [page.name for page in HOW_TO.iterdir() if f'"{page.name}"' not in tests] == []
    assert [heading for heading in CI | DESKTOPS if f'["{heading}"]' not in tests] == []


def test_quick_start(terminal):
    assert WELCOME in terminal.follow(QUICK_START)

    assert "default/web" in terminal.run("kindlb status")
    terminal.run("kindlb doctor; kindlb stop")
    assert "<pending>" in terminal.run("kubectl get service web")


def test_ci_passes_on_an_app_that_works(terminal):
    job, _ = CI["With Helm"]

    assert WELCOME in with_chart(terminal).follow([job])


def test_the_first_connection_after_helm_succeeds(terminal):
    job, for_a_cloud = CI["With Helm"]
    up_to_helm = job.commands.partition("kindlb wait")[0]

    assert WELCOME in with_chart(terminal).run(up_to_helm + for_a_cloud.commands)


def test_ci_fails_on_a_dead_app_behind_an_ingress_and_gives_the_cause(terminal):
    job, _ = CI["With Helm"]
    templates = with_chart(terminal).folder / "chart/templates"
    app = (templates / "shop.yaml").read_text().replace("type: LoadBalancer", "type: ClusterIP")
    (templates / "shop.yaml").write_text(app.replace("- port: 80", "- {port: 80, targetPort: 81}"))
    route = ingress.manifest(ingress.rule(None, ingress.path("/", "shop")), name="shop")
    (templates / "ingress.yaml").write_text(json.dumps(route))

    output = " ".join(terminal.fail(job.commands).split())

    assert re.search(r"failing: ingress/\S*default/shop .*:81\b.*refuse", output), output
    assert "still waiting for ingress/" in output
    assert "curl" not in output


def test_two_jobs_share_a_runner(new_terminal, launcher):
    jobs = [with_chart(new_terminal(name, CLUSTER=name)) for name in ("main", "second")]

    with ThreadPoolExecutor() as pool:
        outputs = list(pool.map(lambda job: job.follow(CI["On a shared runner"]), jobs))

    assert [WELCOME in output for output in outputs] == [True, True]
    assert Shell(launcher).background_daemons() == set()


def test_name_and_tls(after_quick_start):
    assert WELCOME in after_quick_start.follow(only_section(HOW_TO / "name-and-tls.md"))


def test_traefik(after_quick_start, tmp_path):
    """The real Traefik, with the Service and the IngressClass that its chart would make."""
    shutil.copy(after_quick_start.folder / ".kube/config", lab.state_dir() / "kind.kubeconfig")
    kind = Cluster("kind")
    kind.backends[0].wait_ready()
    try:
        kind.service(tcp(80, traefik.PORT), name="traefik")
        traefik.install_class(kind)
        with traefik.running(kind, tmp_path, "publishedservice=default/traefik"):
            assert WELCOME in after_quick_start.follow(only_section(HOW_TO / "own-controller.md"))
    finally:
        kind.clean()


def test_two_clusters(after_quick_start):
    assert WELCOME in after_quick_start.follow(only_section(HOW_TO / "two-clusters.md"))


def test_load_testing(after_quick_start):
    pod_and_counts = r"web-\S+ \(\S+\) +\d+ +\d+% +\d+"

    status = after_quick_start.follow(only_section(HOW_TO / "load-testing.md"), pod_and_counts)

    assert "3 pods" in status


def test_troubleshooting(after_quick_start):
    steps = only_section(HOW_TO / "troubleshooting.md")
    node_port_or_count = r"[\d.]+:3\d{4}|\d+ passed[^;]*"

    assert WELCOME in after_quick_start.follow(steps, varying=node_port_or_count)


def test_macos(new_terminal, imitate):
    mac = new_terminal(side=imitate("desktop").side())
    mac.follow(QUICK_START)
    mac.run("kindlb stop")

    assert WELCOME in mac.follow(DESKTOPS["macOS"])


def test_wsl2_with_docker_desktop(new_terminal, imitate, launcher):
    runtime = imitate("wsl2-nat")
    wsl, windows = new_terminal(side=runtime.side("wsl")), runtime.side("windows")
    wsl.follow(QUICK_START)

    # It stays in the foreground.
    (step,) = DESKTOPS["WSL2 with Docker Desktop"]
    program, *arguments = shlex.split(step.commands)
    launcher.spawn(*arguments, namespace=windows.namespace, env={"HOME": str(wsl.folder)})

    url = wsl.run("kindlb url web").strip()
    assert program == "kindlb"
    assert WELCOME in eventually(lambda: windows.run("curl", "--max-time", "5", url))


def test_wsl2_with_docker_engine_inside(after_quick_start, imitate):
    windows = imitate("wsl2-engine").side("windows")

    after_quick_start.follow(DESKTOPS["WSL2 with Docker Engine inside"])

    url = re.search(r"open `(.+?)` on Windows", (HOW_TO / "macos-and-wsl2.md").read_text())[1]
    assert WELCOME in eventually(lambda: windows.run("curl", "--max-time", "5", url))

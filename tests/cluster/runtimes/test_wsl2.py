"""One address on both sides of WSL2. The Linux binary plays the Windows side too."""

from contextlib import ExitStack

from harness.manifests import UDP, tcp, udp
from harness.observe import HOST_PORTS, LOCALHOST, answers, choice, listening
from harness.wait import eventually, wait_for


def connect(launcher, side, cluster):
    return launcher.spawn("connect", "--kubeconfig", str(cluster.kubeconfig), **side.place)


def is_free(side, port):
    try:
        with listening(side, port):
            return True
    except OSError:
        return False


def test_nat_mode(main, launcher, imitate):
    runtime = imitate("wsl2-nat")
    wsl, windows = runtime.side("wsl"), runtime.side("windows")
    kindlb = launcher.serve(**windows.place)
    service = main.service(tcp(80), udp(53))
    address = service.reachable()
    assert choice(kindlb) == ("container", "tunnel")
    assert not answers(wsl.http, address)

    second_side = connect(launcher, wsl, main)

    eventually(lambda: wsl.http(address))
    for side in wsl, windows:
        assert side.http(address).node.startswith("main-")
        assert eventually(lambda side=side: side.udp(address)).port == UDP

    service.delete()
    wait_for(lambda: address not in wsl.aliases() | windows.aliases(), "both aliases to go")
    assert second_side.stop() == 0


def test_mirrored_mode_leaves_the_services_ports_to_windows(main, launcher, imitate):
    runtime = imitate("wsl2-mirrored")
    wsl, windows = runtime.side("wsl"), runtime.side("windows")

    with ExitStack() as held:
        # As the real Windows side does, which has no redirect.
        held.enter_context(listening(windows, 80))
        eventually(lambda: wsl.connect(LOCALHOST, 80).close())
        assert not is_free(wsl, 80)

        kindlb = launcher.serve(**wsl.place)
        address = main.service(tcp(80), tcp(81)).reachable()
        assert choice(kindlb) == ("container", "tunnel")
        assert wsl.http(address, 80).node.startswith("main-")
        assert wsl.http(address, 81).node.startswith("main-")

        # Once this later port is mirrored, so is every port of kindlb.
        held.enter_context(listening(wsl, 82))
        eventually(lambda: windows.connect(LOCALHOST, 82).close())
        assert is_free(windows, 81)

    connect(launcher, windows, main)
    assert eventually(lambda: windows.http(address)).node.startswith("main-")
    assert wsl.http(address).node.startswith("main-")


def test_host_ports_reach_windows_from_an_engine_inside_wsl2(main, launcher, imitate):
    windows = imitate("wsl2-engine").side("windows")
    kindlb = launcher.serve()
    service = main.service()
    address = service.reachable()
    assert choice(kindlb) == ("host", "direct")

    advice = connect(launcher, windows, main).wait_for_log(HOST_PORTS)
    assert service.name in advice.log()
    assert address not in windows.aliases()

    service.annotate({HOST_PORTS: "80:8080"})
    assert eventually(lambda: windows.http(LOCALHOST, 8080)).node.startswith("main-")

"""One suite for the real engines that a laptop has, to whose containers nothing is routed.

kind creates a dual-stack cluster on a rootless engine or Podman machine. By the link and by
tunnels, the suite checks TCP and UDP in each mode, large transfers, 6,000 short connections, an
Ingress and a Gateway, the commands and their probes, a crash, a stop, and each engine's limits.

    netns/build rootless && netns/build podman5 && netns/build gateway && netns/lab up --no-images
    netns/lab run pytest tests/cluster/engines --step=rootless-podman
"""

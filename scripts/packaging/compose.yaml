# docker compose -f scripts/packaging/compose.yaml up --wait
name: kindlb

services:
  kindlb:
    image: kindlb
    # Never a registry's image that happens to have this name.
    pull_policy: build
    build:
      context: ../..
      dockerfile: scripts/packaging/Dockerfile
    # The network "kind" would do too, but it does not exist before the first cluster.
    network_mode: host
    volumes:
      - /var/run/docker.sock:/var/run/docker.sock
      # For the certificate authority.
      - authority:/var/lib/kindlb
    # For the socket of `kindlb status`, which kindlb will not put where others can write.
    tmpfs:
      - /run/kindlb:mode=755
    read_only: true
    cap_drop: [ALL]
    # For kindlb.dev/host-ports below 1024.
    cap_add: [NET_BIND_SERVICE]
    healthcheck:
      test: [CMD, kindlb, status]
      interval: 1m
      start_period: 1m
      start_interval: 1s
    restart: unless-stopped
    stop_grace_period: 30s

volumes:
  authority:

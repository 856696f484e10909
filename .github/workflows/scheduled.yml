# Runs every step of scripts/test, also those that are too slow for each change.
name: scheduled

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        steps:
          - --all
          - gateway-container gateway-desktop gateway-standard
          - kubernetes
          - kernels
          - rootless-podman
          - rootless-docker
          - podman-machine
          - wine
          - systemd
          - browsers
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
          # The step `promises` builds the releases from the history.
          fetch-depth: 0
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: rustup toolchain install 1.95 --profile minimal --no-self-update && rustup default 1.95
      - name: Make room for the nodes
        run: sudo sysctl -w fs.inotify.max_user_instances=512
      - name: Let an ordinary user make namespaces
        if: ${{ startsWith(matrix.steps, 'rootless-') }}
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - run: scripts/test ${{ matrix.steps }}
      - name: Keep the logs and the durations
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: cluster-tests-${{ strategy.job-index }}
          path: target/cluster-tests
          if-no-files-found: ignore

# Runs kindlb's main job on kind's own node images, which the lab only imitates.
name: kind

on: [push, pull_request, workflow_dispatch]

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  serve:
    name: Kubernetes ${{ matrix.release.kubernetes }}, ${{ matrix.forwarder }} forwarder
    strategy:
      fail-fast: false
      matrix:
        forwarder: [host, container]
        # kind supports a node image only with the release that it was built for.
        release:
          - kind: v0.33.0
            kubernetes: v1.37.0
            digest: sha256:a1ed56cfb0e7b93589bdf97c8cd566405a265939e3620fc4f5de89adff580ae5
          - kind: v0.27.0
            kubernetes: v1.29.14
            digest: sha256:8703bd94ee24e51b778d5556ae310c6c0fa67d761fae6379c8e0bb480e6fea29
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    env:
      FORWARDER: ${{ matrix.forwarder }}
      # No flag names the forwarder, because kindlb has to choose it by the privilege that it has.
      SUDO: ${{ matrix.forwarder == 'host' && 'sudo' || '' }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Build kindlb
        run: |
          sudo apt-get update
          sudo apt-get install -y --no-install-recommends libnftnl-dev libmnl-dev nftables jq
          rustup toolchain install 1.95 --profile minimal --no-self-update
          cargo +1.95 build --locked
          sudo install target/debug/kindlb /usr/local/bin/
      - name: Start kindlb
        run: |
          $SUDO kindlb start | tee "$RUNNER_TEMP/started"
          echo "LOG=$(sed -n 's/.*; log: //p' "$RUNNER_TEMP/started")" >>"$GITHUB_ENV"

      - uses: helm/kind-action@v1
        with:
          version: ${{ matrix.release.kind }}
          node_image: kindest/node:${{ matrix.release.kubernetes }}@${{ matrix.release.digest }}
          kubectl_version: ${{ matrix.release.kubernetes }}
          config: .github/kind-cluster.yaml
          wait: 180s

      - name: Reach a Service
        run: |
          kubectl create deployment web --image=nginx --replicas=2
          kubectl expose deployment web --type=LoadBalancer --port=80
          kubectl wait --for=condition=kindlb.dev/Reachable service/web --timeout=180s
          address=$(kubectl get service web -o 'jsonpath={.status.loadBalancer.ingress[0].ip}')
          echo "ADDRESS=$address" >>"$GITHUB_ENV"
          # Reachable promises an answer, so no request is tried again.
          for _ in {1..20}; do
            curl -fsS --max-time 10 --output /dev/null "http://$address/"
          done
      - name: Check what kindlb says
        run: |
          kubectl rollout status deployment/web --timeout=180s
          kindlb status -o json | tee "$RUNNER_TEMP/status.json"
          jq --exit-status '
            [.networks[] | [.forwarder, .access]] == [[env.FORWARDER, "direct"]]
            and [.services[] | [.addresses, .reachable]] == [[[env.ADDRESS], true]]
          ' "$RUNNER_TEMP/status.json"
          $SUDO kindlb doctor

      - run: kindlb stop
      - name: Check that nothing is left
        run: |
          {
            docker ps --all --filter name=kindlb --format 'container {{.Names}}'
            sudo nft list tables | sed -n /kindlb/p
            # kindlb stamps its routes, rules and neighbours with the protocol 107.
            for family in -4 -6; do
              ip -Numeric -details "$family" route show table all
              ip -Numeric -details "$family" rule
              ip -Numeric -details "$family" neighbour show proxy
            done | sed -n '/proto 107\b/p'
            kubectl get service web -o json |
              jq --compact-output '.status.loadBalancer.ingress[]?, .metadata.finalizers[]?'
            ps -e -o pid=,comm= | sed -n '/ kindlb$/p'
          } >"$RUNNER_TEMP/left"
          diff /dev/null "$RUNNER_TEMP/left"
          if curl -sS --max-time 5 --output /dev/null "http://$ADDRESS/"; then
            echo "$ADDRESS still answers"
            exit 1
          fi

      - name: Show what went wrong
        if: failure()
        run: |
          set +e
          sudo cat "$LOG"
          $SUDO kindlb doctor
          kubectl describe service web
          kubectl get pods --all-namespaces --output wide
          docker ps --all
          sudo nft list ruleset

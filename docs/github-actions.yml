# A workflow for your own project, to copy to .github/workflows. OWNER/REPOSITORY is kindlb's.
name: end-to-end

on: [push, pull_request]

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: OWNER/REPOSITORY/.github/actions/kindlb@v0.1.0
      - uses: helm/kind-action@v1

      - name: Reach a Service
        run: |
          kubectl create deployment web --image=nginx
          kubectl expose deployment web --type=LoadBalancer --port=80
          kindlb wait --timeout 2m
          curl -fsS "$(kindlb url web)"

      - if: failure()
        run: |
          kindlb logs
          sudo kindlb doctor
      - if: always()
        run: kindlb stop

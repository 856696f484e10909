# A tag such as v0.1.0 makes a draft release. Started by hand, it only builds the files.
name: release

on:
  push:
    tags: ["v[0-9]*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        include:
          # On a newer system than Debian 12, the binary would need a newer glibc than 2.35.
          - { runner: ubuntu-24.04, container: "rust:1.95-bookworm" }
          - { runner: ubuntu-24.04-arm, container: "rust:1.95-bookworm" }
          - { runner: macos-15 }
          - { runner: macos-15-intel }
          - { runner: windows-2025 }
    runs-on: ${{ matrix.runner }}
    container: ${{ matrix.container }}
    timeout-minutes: 45
    steps:
      # Windows would check the embedded shell scripts out with CRLF, and they run in Linux.
      - run: git config --global core.autocrlf false
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      # The build learns Debian's mirror from apt's lists.
      - if: runner.os == 'Linux'
        run: apt-get update
      - if: runner.os != 'Linux'
        run: rustup toolchain install 1.95 --profile minimal --no-self-update && rustup default 1.95
      - run: scripts/packaging/build-binary
      - name: Check that the tag is the version
        if: github.ref_type == 'tag'
        run: test "$(target/published/kindlb version)" = "kindlb ${GITHUB_REF_NAME#v}"
      - run: scripts/packaging/build-archive "target/published/kindlb$SUFFIX" target/dist
        env:
          SUFFIX: ${{ runner.os == 'Windows' && '.exe' || '' }}
      - if: runner.os == 'Linux'
        run: scripts/packaging/build-deb target/published/kindlb target/dist
        env:
          DEBEMAIL: ${{ vars.DEBEMAIL }}
      - name: Pack the source of libnftnl and libmnl, which the GPL asks for beside the Linux binaries
        if: runner.os == 'Linux'
        run: |
          scripts/packaging/static-libraries source target/static-libraries
          tar -cf "target/dist/kindlb-libraries-source-$(uname -m).tar" -C target/static-libraries source
      - uses: actions/upload-artifact@v7
        with:
          name: ${{ matrix.runner }}
          path: target/dist
          if-no-files-found: error

  draft:
    if: github.event_name == 'push'
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v8
        with:
          path: target/dist
          merge-multiple: true
      - name: Pack the source of kindlb and its crates, for the same reason
        run: |
          cargo vendor --locked
          git archive --prefix=kindlb/ --output=source.tar HEAD
          tar --append --file=source.tar --transform='s|^|kindlb/|' vendor
          xz -T0 <source.tar >"target/dist/kindlb-${GITHUB_REF_NAME#v}-source.tar.xz"
      - name: Add the install script and the checksums
        run: |
          scripts/packaging/finish-release target/dist \
            "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases" "$GITHUB_REF_NAME"

      - name: Serve the files as GitHub will
        run: |
          mkdir -p target/site/download
          ln -s ../../dist "target/site/download/$GITHUB_REF_NAME"
          python3 -m http.server --bind 127.0.0.1 --directory target/site 8000 &>/dev/null &
          curl -fsS --retry 5 --retry-connrefused --output /dev/null http://127.0.0.1:8000/
      - uses: ./.github/actions/kindlb
        with:
          url: http://127.0.0.1:8000
          version: ${{ github.ref_name }}
      - name: Check that it runs, also on the oldest system
        run: |
          kindlb status
          kindlb stop
          docker run --rm --volume /usr/local/bin/kindlb:/kindlb:ro ubuntu:22.04 /kindlb version

      - working-directory: target/dist
        run: |
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes -- *
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}

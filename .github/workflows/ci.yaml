# Checked with actionlint. It has not run on GitHub.
name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - uses: Swatinem/rust-cache@v2
      - uses: mamba-org/setup-micromamba@v2
      - run: .ci/run

  # Every suite that needs a server: the agent's, the end-to-end ones, the soaks, and the upgrade from the last release.
  official-images:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        include:
          - {version: 1.11.1, older: 1.10.5}
          - {version: 1.10.5, older: 1.9.4}
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - uses: mamba-org/setup-micromamba@v2
      - name: Install the lab
        run: |
          sudo -E env "PATH=$PATH" tests/lab/lab install
          sudo apt-get install -y ldap-utils
          sudo modprobe br_netfilter
          sudo git config --system safe.directory "$PWD"
      - run: |
          sudo -E env "PATH=$PATH" tests/lab/e2e
          sudo -E env "PATH=$PATH" tests/lab/e2e soak::
        env:
          KANIDM_VERSION: ${{ matrix.version }}
          KANIDM_OLDER_VERSION: ${{ matrix.older }}

  # The lab has no Docker, so only this runs the image that the Dockerfile builds.
  dockerfile:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - uses: Swatinem/rust-cache@v2
      - uses: helm/kind-action@v1
        with:
          cluster_name: kaniward
      - name: Build and load the image
        run: |
          docker build -t kaniward:dev .
          kind load docker-image kaniward:dev --name kaniward
          kind get kubeconfig --name kaniward > "$RUNNER_TEMP/kubeconfig"
      - name: Run a Kanidm with it
        run: KANIWARD_E2E_KUBECONFIG="$RUNNER_TEMP/kubeconfig" cargo test --locked --workspace --test kanidm e2e::single
        env:
          KANIWARD_E2E_IMAGE: kaniward:dev

name: Checks

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: checks-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  everything:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    container:
      image: debian:12
      # The tests start a Docker engine of their own, and set limits on its containers.
      options: --privileged --cgroupns=host --init
    steps:
      - name: Install what .ci/run expects
        run: |
          apt-get update -qq
          apt-get install -y -qq --no-install-recommends ca-certificates curl git make procps python3-venv
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: .ci/run

  fast:
    strategy:
      fail-fast: false
      matrix:
        include:
          - {runner: macos-15, python: "3.11"}
          - {runner: ubuntu-24.04, python: "3.10"}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      # These machines lack what .ci/install-tools brings, and under CI a skip is a failure.
      - run: env -u CI make test-fast

# The tests marked `long`, which are too costly to run on every change.
name: Long tests

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  long:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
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
      - run: .ci/run test-long

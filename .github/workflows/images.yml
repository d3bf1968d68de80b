# Builds the supplied Dockerfiles for the project that `cloudrl init` writes. Nothing is pushed.
name: Images

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: images-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  cpu:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: pip install --constraint constraints.txt .
      - run: cloudrl init "$RUNNER_TEMP/study"
      - run: cloudrl build
        working-directory: ${{ runner.temp }}/study
      - run: cloudrl submit --queue docker --seeds 2 --param total-timesteps=10000
        working-directory: ${{ runner.temp }}/study

  gpu:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - name: Make room for CUDA
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: pip install --constraint constraints.txt .
      - run: cloudrl init "$RUNNER_TEMP/study"
      - run: cloudrl build --variant gpu
        working-directory: ${{ runner.temp }}/study

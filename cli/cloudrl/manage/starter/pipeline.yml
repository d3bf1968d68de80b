# Builds the project's image for amd64 and arm64, pushes it to the stack's repository, and tries it.
#
# Repository variables (Settings > Secrets and variables > Actions > Variables):
#   CLOUDRL_SOURCE  where pip finds cloudrl, such as git+https://github.com/OWNER/cloudrl@COMMIT
#   CLOUDRL_ROLE    the stack's `github_role` output
#   AWS_REGION      the stack's region
#   CLOUDRL_FOLDER  the folder of cloudrl.yaml, if that is not the repository's root
name: cloudrl

on:
  push:
    branches: [main, master]
  workflow_dispatch:

permissions: {}

concurrency: cloudrl-${{ github.ref }}

env:
  CLOUDRL_SOURCE: ${{ vars.CLOUDRL_SOURCE }}

jobs:
  variables:
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    steps:
      - name: Check the repository variables
        env:
          CLOUDRL_ROLE: ${{ vars.CLOUDRL_ROLE }}
          AWS_REGION: ${{ vars.AWS_REGION }}
        run: |
          status=0
          for name in CLOUDRL_SOURCE CLOUDRL_ROLE AWS_REGION; do
            if [[ -z ${!name} ]]; then
              echo "::error::Set the repository variable $name. The top of this workflow says to what."
              status=1
            fi
          done
          # A package of that name on PyPI would be a stranger's, and would get the role.
          if [[ -n $CLOUDRL_SOURCE && $CLOUDRL_SOURCE != */* ]]; then
            echo "::error::CLOUDRL_SOURCE must be a URL or a path, since cloudrl is not on PyPI."
            status=1
          fi
          exit "$status"

  build:
    needs: variables
    strategy:
      fail-fast: false
      matrix:
        include:
          - {runner: ubuntu-24.04, platform: linux/amd64}
          - {runner: ubuntu-24.04-arm, platform: linux/arm64}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    permissions:
      contents: read
      id-token: write
    defaults:
      run:
        working-directory: ${{ vars.CLOUDRL_FOLDER || '.' }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install -- "$CLOUDRL_SOURCE"
      - uses: aws-actions/configure-aws-credentials@v5
        with:
          role-to-assume: ${{ vars.CLOUDRL_ROLE }}
          aws-region: ${{ vars.AWS_REGION }}
      - run: cloudrl build --platform "$PLATFORM" --push
        env:
          PLATFORM: ${{ matrix.platform }}

  merge-and-try:
    needs: build
    strategy:
      fail-fast: false
      max-parallel: 1 # the second finds the merge done, and only logs in
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    permissions:
      contents: read
      id-token: write
    defaults:
      run:
        shell: bash # for pipefail
        working-directory: ${{ vars.CLOUDRL_FOLDER || '.' }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install -- "$CLOUDRL_SOURCE"
      - uses: aws-actions/configure-aws-credentials@v5
        with:
          role-to-assume: ${{ vars.CLOUDRL_ROLE }}
          aws-region: ${{ vars.AWS_REGION }}
      - name: Merge
        run: |
          image=$(cloudrl build --merge --json | jq -er .pinned)
          echo "IMAGE=$image" >> "$GITHUB_ENV"
      # Each point of the grid runs. If that is too many, or they need other secrets or S3 inputs,
      # name a smaller experiment file after `submit`.
      - name: Smoke run
        run: |
          # W&B stays offline. The file stands in for the key, if the project asks for one.
          echo unused-while-offline > "$RUNNER_TEMP/wandb-key"
          cloudrl submit --queue docker --image "$IMAGE" --store "$RUNNER_TEMP/store" \
            --seeds 1 --cpus 1 --gpus 0 --memory 3GiB --retries 0 --timeout 1m --no-fail-fast \
            --wandb-mode offline --env WANDB_MODE=offline --wandb-key-file "$RUNNER_TEMP/wandb-key" \
            --json > "$RUNNER_TEMP/smoke.json" || true
          # A trainer that is still going after a minute has passed.
          python -c 'import json, sys
          states = {run["state"] for run in json.load(sys.stdin).get("runs", [])}
          sys.exit(not states or not states <= {"succeeded", "timed_out"})' < "$RUNNER_TEMP/smoke.json"

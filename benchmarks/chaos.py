"""The chaos test with any seed and size, on the test bed's Batch. It needs a Docker engine."""

import argparse
import os
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from tests.cli import Study
from tests.testbed.aws import serve
from tests.testbed.chaos import KINDS, Chaos, Outcome
from tests.testbed.engine import connect, engine
from tests.testbed.environment import isolate
from tests.testbed.image import build_worker_image
from tests.testbed.stack import Stack


def measure(seed: int, runs: int) -> Outcome:
    isolate(os.environ)
    del os.environ["AWS_MAX_ATTEMPTS"]
    os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    with tempfile.TemporaryDirectory() as folder, engine() as host, serve() as aws:
        with connect(host) as client:
            build_worker_image(client)
        os.environ.update(AWS_ENDPOINT_URL=aws.endpoint, DOCKER_HOST=host, TMPDIR=folder)
        aws.use_engine(host)
        with closing(Study(Path(folder, "study"), Path(folder))) as study:
            outcome = Chaos(study, aws, Stack(aws), seed=seed, runs=runs).run()
        outcome.problems += aws.reset()
    return outcome


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help="picks the faults")
    parser.add_argument("--runs", type=int, default=200)
    options = parser.parse_args()
    if not 3 <= options.runs <= 10_000:
        parser.error("--runs must be from 3 to 10000")

    began = time.monotonic()
    outcome = measure(options.seed, options.runs)

    print(f"Seed {options.seed}, {time.monotonic() - began:.0f} s. Injected:")
    for kind in KINDS:
        print(f"{outcome.injected[kind]:6} {kind}")
    print(
        f"{outcome.succeeded} of {options.runs} runs succeeded, in {outcome.attempts} attempts; "
        f"{outcome.resumed} resumed from a checkpoint."
    )
    well = "Each succeeded once, with the undisturbed result, and no job definition is left."
    print("\n".join(outcome.problems) or well)
    return 1 if outcome.problems else 0


if __name__ == "__main__":
    sys.exit(main())

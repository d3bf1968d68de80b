import argparse
import os
import sys
import tempfile
from pathlib import Path

from benchmarks.speed import batch, bucket, local, screening, search, study, view, waiting
from tests.testbed.environment import isolate

MEASURES = {
    measure.__name__: measure
    for measure in (
        *(local.start, local.short_runs, local.large_project, local.many_runs, local.loud_runs),
        *(local.event_files, local.importing, batch.submitting, batch.status),
        *(bucket.reading, bucket.long_run, bucket.packed_input, search.searching),
        *(view.watching, view.watching_episodes, view.watching_unsummarised),
        *(view.watching_ten_times, view.watching_a_bucket, view.summarising),
        *(screening.screening, study.planning),
        waiting.waiting,
    )
}


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("only", nargs="*", help=f"of: {', '.join(MEASURES)}")
    names = parser.parse_args().only or MEASURES
    isolate(os.environ)
    os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    usual = tempfile.gettempdir()
    for name in names:
        with tempfile.TemporaryDirectory(dir=usual) as scratch:
            os.environ["TMPDIR"] = scratch
            for line in MEASURES[name](Path(scratch)):
                print(line, flush=True)


main()

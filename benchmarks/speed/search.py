"""The tuner's own work, once its store holds 1,000 trials.

While two runs of 20 s go at a time, it takes 2.9% of a core.
"""

import os
import time

import cloudrl
from benchmarks.speed.measuring import new_folder

# Quick until `slow` exists. It scores by its first parameter.
TRAIN = """\
test -e "$SLOW" && sleep 20
echo "{\\"step\\": 1, \\"return\\": $2}" > metrics.jsonl
"""


def searching(scratch):
    project, before = new_folder(scratch), os.getcwd()
    (project / "train.sh").write_text(TRAIN)
    grid = dict.fromkeys("abcde", "uniform(0,1)")
    search = {"command": "sh train.sh", "grid": grid, "seeds": 1, "confirm": 1, "parallel": 2}
    search |= {"env": {"SLOW": scratch / "slow"}, "progress": lambda status: None, "rows": 50}
    os.chdir(project)
    try:
        cloudrl.tune(**search | {"parallel": 50, "cpus": 0.01}, budget=1000)
        (scratch / "slow").touch()
        ticks = []
        cloudrl.tune(
            **search | {"progress": lambda _: ticks.append((time.process_time(), time.time()))},
            budget=1008,
        )
    finally:
        os.chdir(before)
    cpu, seconds = (last - first for first, last in zip(ticks[0], ticks[-1], strict=True))
    yield f"The tuner, with 1,000 trials and two 20 s runs at a time: {cpu / seconds:.1%} of a core"

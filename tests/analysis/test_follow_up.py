"""The line that a report prints makes the same runs on fresh seeds, or it is not printed."""

import shlex

import pytest

import cloudrl
from cloudrl.analysis.submit_line import submit_line
from cloudrl.core.records import Run, Settings
from cloudrl.spec.experiment import Experiment
from cloudrl.spec.launchers import launched

SCRIPT = r"""
    noise=$(echo "$@" $A | cksum | cut -c1-4)
    echo "{\"step\": 1, \"return\": $CLOUDRL_SEED.$noise}" > metrics.jsonl
"""
STUDY = """\
    command: sh train.sh
    queue: nowhere
    params: {steps: 100, width: 1}
    variants: {"A, small": {params: {depth: 1}}, B: {params: {depth: 2}}, C: {}}
    overrides: [{when: {variant: B}, params: {width: 2}}]
"""


def follow_up(study, *submissions):
    study.write("train.sh", SCRIPT)
    for flags in submissions:
        study.run("submit", "--seeds", "2", *shlex.split(flags))
    return cloudrl.report().follow_up


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "flags"),
    [
        (STUDY, "--queue local --param steps=5 --set 'variant=A, small,B'"),
        (
            "",
            "--set gamma=0.90,0.9 --param 'note=a b' --store ../elsewhere --flag-style equals "
            "--stop 'loss < 0' --stop-window 3 --checkpoints '*.pt' -- sh train.sh",
        ),
    ],
    ids=["study", "flags"],
)
def test_it_asks_for_the_runs_that_were_made(study, file, flags):
    if file:
        study.write("cloudrl.yaml", file)
    line = shlex.split(follow_up(study, flags))[2:]
    del line[line.index("--seeds") : line.index("--max-seeds") + 2]

    again = study.json("submit", "--dry-run", "--seeds", "2", *line)

    made = cloudrl.status("train")
    assert [run["id"] for run in again["runs"]] == [run.id for run in made.runs]
    assert (again["store"], "--checkpoints" in line) == (made.store, "--checkpoints" in flags)


@pytest.mark.slow
@pytest.mark.parametrize(
    "submissions",
    [["--samples 2 --set 'a=uniform(0,1)' --set 'b=uniform(0,1)'"], ["--env A=1", "--env A=2"]],
    ids=["random draws", "variables"],
)
def test_there_is_none_if_no_one_line_makes_them(study, submissions):
    assert follow_up(study, *(f"{flags} -- sh train.sh" for flags in submissions)) is None
    assert cloudrl.report().comparisons[0].seeds_needed


def test_it_keeps_the_launcher_and_the_queues_own_options():
    keys = {"launcher": "accelerate", "processes": 2, "accelerate_config": "a.yaml"}
    experiment = Experiment(command="python t.py", project="p", **keys)
    argv = launched(experiment, Run("", 1, {}, experiment.command)).argv()
    queue = {"kind": "slurm", "name": "slurm", "slurm": {"partition": "gpu"}, "setup": ["ml cuda"]}

    line = submit_line(Settings(code="c", root="/p"), queue, "/p/.cloudrl", argv, [], {})

    assert line == (
        "cloudrl submit --queue slurm --slurm partition=gpu --setup 'ml cuda' "
        "--launcher accelerate --accelerate-config a.yaml --processes 2"
    )

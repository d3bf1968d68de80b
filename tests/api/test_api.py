import subprocess
import sys

import numpy as np
import pytest

import cloudrl


def test_a_notebook_gets_what_the_commands_give(study):
    study.script("print(*sys.argv[1:]); log(step=1, score=seed); sys.exit(attempt < seed)")
    settings = {"grid": {"lr": np.array([0.5])}, "params": {"fast": True}, "seeds": range(1, 3)}

    assert cloudrl.submit(dry_run=True, **settings).started == 2
    first = cloudrl.submit(**settings)

    assert (first.succeeded, [run.state for run in first.runs]) == (False, ["succeeded", "failed"])
    assert cloudrl.status("train").to_json() == study.json("status")
    assert cloudrl.resume().succeeded
    assert cloudrl.logs("train", "seed=1") == {first.runs[0].id: "--fast True --lr 0.5 --seed 1\n"}
    assert (cloudrl.pull(to="copy")[first.runs[1].id] / "files/metrics.jsonl").exists()
    assert cloudrl.cancel("train").runs == []


def test_a_refusal_is_an_exception(study):
    with pytest.raises(cloudrl.Refused, match="Did you mean 'seeds'"):
        cloudrl.submit(command="true", seed=3)


def test_help_imports_nothing_heavy():
    heavy = {"boto3", "pydantic", "rich", "ruamel"}
    code = f"import sys, cloudrl.commands.main; print({heavy} & set(sys.modules))"

    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"

"""A crash shows through `| tee`, and no other pipe changes its meaning."""

import shlex
import subprocess

import pytest

import cloudrl
from cloudrl.runner.process.pipes import with_pipefail


@pytest.mark.parametrize(
    ("command", "code"),
    [
        ("bash -c '(exit 3) 2>&1 | tee log'", 3),
        ("env A=1 bash --norc -ec 'false || (exit 3) |& tee -a log'", 3),
        ("bash train.sh 3", 3),
        ("./train.sh 3", 3),
        ("./train.sh 0", 0),
        ("bash -c 'yes | head -1 | tee log'", 0),
    ],
)
def test_the_exit_code_is_that_of_the_command_before_tee(tmp_path, command, code):
    script = tmp_path / "train.sh"
    script.write_text("#!/usr/bin/env bash\n# ls | head\n(exit $1) \\\n  | tee log\n")
    script.chmod(0o755)
    argv = with_pipefail(shlex.split(command), tmp_path)

    assert subprocess.run(argv, cwd=tmp_path, check=False).returncode == code


def test_a_scripts_own_arguments_stay(tmp_path):
    argv = ["python", "t.py", "bash", "-c", "a | tee b"]

    assert with_pipefail(argv, tmp_path) == argv


def test_such_a_run_fails(study):
    study.write("t.py", "raise SystemExit(3)")
    (run,) = cloudrl.submit(command=["bash", "-c", "python t.py | tee log"]).runs

    assert (run.state, run.reason) == ("failed", "exit code 3")

"""The cause that `status` gives for a failed run."""

import sys

import pytest

import cloudrl
from cloudrl.ui.run_text import by_cause

pytestmark = pytest.mark.slow

CAUSES = {
    "tensor": "ValueError: Expected a finite loc, but found",
    "farewell": "KeyError: 'reward'",
    "own": "Diverged",
    "unprintable": "Unprintable",
    "handled": "exit code 3",
    "reported": "exit code 1, after ZeroDivisionError: division by zero",
    "child": "RuntimeError: the parent's own",
    "worker": "EOFError, after a worker's KeyError: 'observation'",
    "usage": "exit code 2, after train.py: error: unrecognized arguments: --lr",
    "signal": "killed by signal 11 (Segmentation fault)",
    "secret": "OSError: cannot log in with ***",
}


def test_the_cause_is_the_exception_or_the_signal_whatever_is_printed_last(study, monkeypatch):
    monkeypatch.setenv("API_KEY", "hunter2-hunter2")
    study.script(r"""
        import argparse, atexit, multiprocessing, os, subprocess, traceback
        kind = sys.argv[2]
        print("\r 41%|####      | 41/100", end="", file=sys.stderr)
        if kind == "tensor":
            raise ValueError("Expected a finite loc, but found:\n" + "  [nan, nan],\n" * 100)
        if kind == "farewell":
            atexit.register(lambda: 1 / 0)
            atexit.register(print, "wandb: syncing\n" * 40)
            {}["reward"]
        if kind == "own":
            raise type("Diverged", (Exception,), {})
        if kind == "unprintable":
            raise type("Unprintable", (Exception,), {"__str__": lambda self: self.text})
        if kind in ("handled", "reported"):
            try:
                1 / 0
            except ZeroDivisionError:
                traceback.print_exc()
            print("step\n" * (20 if kind == "handled" else 1))
            sys.exit(3 if kind == "handled" else 1)
        if kind == "child":
            subprocess.run([sys.executable, "-c", "import no_such_module"])
            raise RuntimeError("the parent's own")
        if kind == "worker":
            ours, theirs = multiprocessing.Pipe()
            multiprocessing.get_context("fork").Process(target=lambda: {}["observation"]).start()
            theirs.close()
            ours.recv()
        if kind == "usage":
            argparse.ArgumentParser().parse_args(["--lr"])
        if kind == "secret":
            raise OSError("cannot log in with " + os.environ["API_KEY"])
        os.kill(os.getpid(), 11)
    """)
    kinds = "kind=" + ",".join(CAUSES)
    study.run("submit", "--set", kinds, "--secret", "API_KEY", code=1)

    runs = study.json("status")["runs"]

    assert {run["params"]["kind"]: run["cause"] for run in runs} == CAUSES
    assert f"failed: {CAUSES['tensor']}; exit code 1" in study.run("status").stdout
    stored = (path for path in (study.root / ".cloudrl").rglob("*") if path.is_file())
    assert not [path for path in stored if b"hunter2" in path.read_bytes()]


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("PY -c 'raise KeyError'; PY -c 'exit(4)'", "exit code 4, after KeyError"),
        ("RANK=1 PY -c '{}[1]'; RANK=0 PY -c '{}[200]'", "KeyError: 1"),
        (
            "sh -c 'kill -SEGV $$'; exit $?",
            "exit code 139, as a shell reports signal 11 (Segmentation fault)",
        ),
    ],
    ids=["it went on", "the first rank", "through a shell"],
)
def test_a_command_of_several_processes(study, script, cause):
    command = "sh", "-c", script.replace("PY", sys.executable)

    (run,) = study.json("submit", "--", *command, code=1)["runs"]

    assert run["cause"] == cause


def test_failures_that_differ_in_their_numbers_are_one_cause(study):
    study.script("""
        if seed < 3:
            raise ValueError(f"loss 3 is nan at step {seed * 900} in {__file__}")
        sys.exit(seed)
    """)
    cloudrl.submit(seeds=4)

    causes = by_cause(cloudrl.status().runs)

    first, *others = causes
    assert first.startswith("ValueError: loss 3 is nan at step … in ")
    assert [run.seed for run in causes[first]] == [1, 2]
    assert others == ["exit code 3", "exit code 4"]

import os
import shutil

import pytest


@pytest.fixture
def submit(slurm, study):
    def submit(*flags, code=0):
        return study.json("submit", "--queue", "slurm", *flags, code=code)

    return submit


@pytest.fixture
def wrap(slurm, tmp_path, monkeypatch):
    """Puts a shell script before one of Slurm's commands, which it has as $REAL."""
    folder, path = tmp_path / "wrappers", os.environ["PATH"]
    folder.mkdir()
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)

    def wrap(name, body):
        (folder / name).write_text(f"#!/bin/sh\nREAL={shutil.which(name, path=path)}\n{body}\n")
        (folder / name).chmod(0o755)

    return wrap

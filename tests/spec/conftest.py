import textwrap

import pytest

from cloudrl.compute.queues.registry import full_spec
from cloudrl.spec.load import load_experiment
from cloudrl.spec.project import Project


@pytest.fixture
def load(tmp_path, monkeypatch):
    """The experiment of a file's text and some flags."""
    monkeypatch.chdir(tmp_path)

    def load(text="", **flags):
        file = tmp_path / "cloudrl.yaml"
        if isinstance(text, str):
            text = textwrap.dedent(text)
            text = (text if "command" in text else f"command: train\n{text}").encode()
        file.write_bytes(text)
        return load_experiment(full_spec(), Project(tmp_path), file, flags)

    return load

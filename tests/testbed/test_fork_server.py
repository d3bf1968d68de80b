import json
import os
import sys

import pytest

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="it needs /proc"),
]


def test_a_fork_answers_as_a_new_python_does(study, fork_server, monkeypatch):
    study.write("cloudrl.yaml", "command: echo héllo\n")
    monkeypatch.setenv("CLOUDRL_STORE", "elsewhere")

    for arguments, code in [(["submit", "--dry-run", "--json"], 0), (["status", "nothing"], 2)]:
        forked = fork_server.run(arguments, study.root, dict(os.environ))
        new = study.finish(study.start(*arguments), code)
        assert (forked.returncode, forked.stdout, forked.stderr) == (code, new.stdout, new.stderr)
        assert code or json.loads(forked.stdout)["store"] == str(study.root / "elsewhere")

    monkeypatch.setenv("PYTHONPATH", str(study.root))
    assert fork_server.run(["--version"], study.root, dict(os.environ)) is None

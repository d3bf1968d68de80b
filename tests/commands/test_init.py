import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow


def test_init_overwrites_nothing(study):
    study.write("my study/ppo.py", "mine")

    printed = study.run("init", "my study").stdout

    assert (study.root / "my study/ppo.py").read_text() == "mine"
    assert (study.root / "my study/cloudrl.yaml").read_text().startswith("project: my-study\n")
    assert (study.root / "my study/Dockerfile").exists()
    assert "kept  my study/ppo.py" in printed
    assert "pip install" not in printed


def test_init_names_the_extra_when_it_is_missing(study, tmp_path, monkeypatch):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    monkeypatch.setenv("PATH", str(tmp_path / "bare/bin"))

    assert "`example` extra" in study.run("init").stdout


def test_the_starter_runs_with_every_suggestion_taken_and_after_a_run_by_hand(study):
    study.run("init")
    file = study.root / "cloudrl.yaml"
    file.write_text(file.read_text().replace("\n# ", "\n"))
    subprocess.run([sys.executable, "ppo.py", "--total-timesteps", "1000"], check=True)

    result = study.json("submit", "--seeds", "1", "--param", "total-timesteps=2000")

    assert [run["step"] for run in result["runs"]] == [2048, 2048]

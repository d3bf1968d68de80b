import re
import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

WORKFLOW = ".github/workflows/cloudrl.yml"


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


def test_ci_adds_a_workflow_to_the_starter_and_names_its_variables(study):
    (study.root / ".git").mkdir()
    study.run("init", "plain")

    printed = study.run("init", "--ci").stdout

    used = set(re.findall(r"vars\.(\w+)", (study.root / WORKFLOW).read_text()))
    assert {name for name in used if name not in printed} == {"CLOUDRL_FOLDER"}
    assert (study.root / "ppo.py").exists()
    assert not (study.root / "plain/.github").exists()


def test_ci_gives_an_existing_project_only_the_workflow_and_only_once(study):
    study.write("cloudrl.yaml", "command: python mine.py")

    assert "cloudrl submit" not in study.run("init", "--ci").stdout
    assert {path.name for path in study.root.iterdir()} == {"cloudrl.yaml", ".github"}

    workflow = study.write(WORKFLOW, "mine")

    assert f"kept  {WORKFLOW}" in study.run("init", "--ci").stdout
    assert workflow.read_text() == "mine"


def test_ci_below_the_top_of_a_repository_says_where_the_workflow_belongs(study):
    (study.root / ".git").mkdir()

    printed = study.run("init", "--ci", "studies/one").stdout

    assert "CLOUDRL_FOLDER   studies/one" in printed
    assert f"Move it to {study.root.resolve() / WORKFLOW}" in printed

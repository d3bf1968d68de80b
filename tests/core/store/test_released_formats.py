"""Stores as each format's release wrote them: three seeds, of which the third failed twice."""

import shutil
from pathlib import Path

import pytest

STORES = Path(__file__).parents[2] / "stores"


@pytest.fixture(params=["folder", pytest.param("bucket", marks=pytest.mark.slow)])
def store(request, tmp_path, kept):
    source = kept / request.param
    if request.param == "folder":
        return str(shutil.copytree(source, tmp_path / "store"))
    s3 = request.getfixturevalue("aws").client("s3")
    s3.create_bucket(Bucket="runs")
    for path in filter(Path.is_file, source.rglob("*")):
        s3.upload_file(path, "runs", path.relative_to(source).as_posix())
    return "s3://runs"


@pytest.mark.parametrize("kept", sorted(STORES.glob("format-*")), ids=lambda path: path.name)
@pytest.mark.slow
def test_it_opens_whole_and_resumes(study, store, monkeypatch):
    monkeypatch.setenv("CLOUDRL_STORE", store)

    assert study.states() == ["succeeded", "succeeded", "failed"]
    assert "attempt 1" in study.run("logs", "train", "seed=2").stdout
    assert study.json("report", "--last", "10")["groups"][0]["scores"] == [11, 21.5]
    pulled = study.json("pull")["runs"][1]
    assert Path(pulled["path"], "files", pulled["checkpoints"][0]["path"]).read_text() == "seed 2"

    assert [run["attempts"] for run in study.json("resume")["runs"]] == [1, 2, 3]
    study.write("train.py", "")
    same = ("--project", "study", "--seeds", "3", "--param", "lr=0.001", "--reuse")
    assert study.json("submit", *same, "--", "python", "train.py")["started"] == 0

"""`cloudrl pull --bundle` writes a file from which `report` gives the same in a fresh clone."""

import json
import shutil
import socket
import zipfile
from pathlib import Path

import pytest

import cloudrl
from cloudrl.manage.anonymous import Anonymiser
from tests.studies import write_study

pytestmark = pytest.mark.slow


@pytest.fixture
def clone(study, tmp_path):
    """Returns a function that copies the project, without its store and with an edit."""

    def make():
        folder = tmp_path / "clone"
        shutil.copytree(study.root, folder, ignore=shutil.ignore_patterns(".cloudrl", "*.csv"))
        (folder / "a.py").write_text("LEVEL = 0\n")
        (folder / "cloudrl.yaml").write_text("project: study\nreport: {score: best}\n")
        return folder

    return make


def reported(study, folder, *arguments):
    """Returns a report's numbers, table and figure."""
    files = ["--table", "out/t.tex", "--plot", "out/f.png"]
    data = study.json("report", *arguments, *files, cwd=folder)
    del data["follow_up"]  # which names the store
    return data, (folder / "out/t.tex").read_text(), (folder / "out/f.png").read_bytes()


def text_of(bundle):
    with zipfile.ZipFile(bundle) as archive:
        return "\n".join(name + archive.read(name).decode() for name in archive.namelist())


@pytest.mark.long
def test_a_studys_bundle_gives_the_same_reports_and_the_same_bytes(study, clone):
    more = "params: {env: Ant}\nreport: {normalize: scores.csv, label: {A: Ours}, last: 2}\n"
    write_study(study, search=True, more=more)
    study.write("scores.csv", "task,min,max\nAnt,0,100\n")
    cloudrl.submit()
    study.write("b.py", "LEVEL = 60\n")
    refusal = study.run("pull", "--bundle", "paper.zip", code=2).stderr
    assert "stale" in refusal
    assert "b.py" in refusal
    assert not Path("paper.zip").exists()
    study.open("fail")
    cloudrl.submit(rerun=True)

    study.run("pull", "--bundle", "paper.zip")

    first, fresh = Path("paper.zip").read_bytes(), clone()
    for flags in ([], ["--stage", "train", "--metric", "loss"]):
        assert reported(study, fresh, "paper.zip", *flags) == reported(study, study.root, *flags)
    searched = (
        study.json("report", name, "--stage", "search", cwd=folder)
        for name, folder in (("paper", study.root), ("paper.zip", fresh))
    )
    assert next(searched) == next(searched)
    Path(study.root.parent, "board/fail").unlink()
    cloudrl.submit()
    cloudrl.pull(bundle="paper.zip")
    whole = Path("paper.zip").read_bytes()
    assert cloudrl.submit().started == 0
    cloudrl.pull(bundle="paper.zip")
    assert Path("paper.zip").read_bytes() == whole != first
    cloudrl.pull(bundle="part.zip", stage="train")
    assert {run.experiment for run in cloudrl.report("part.zip").runs} == {"paper.train"}


@pytest.mark.parametrize("store", ["folder", "s3"])
@pytest.mark.long
def test_a_bundle_is_anonymous_and_is_no_code(study, clone, request, monkeypatch, tmp_path, store):
    where = {"store": f"s3://{request.getfixturevalue('stack').bucket}"} if store == "s3" else {}
    monkeypatch.setenv("CLOUDRL_OWNER", "marguerite")
    monkeypatch.setenv("API_TOKEN", "sesame-1234567")
    study.script("""
        import socket
        print("a private line")
        Path("model.pt").write_text("private weights")
        Path(f"logs_{socket.gethostname()}").mkdir()
        os.chdir(f"logs_{socket.gethostname()}")
        for step in range(5):
            log(step=step, episodic_return=seed * step + int(sys.argv[-3]))
        if seed == 3:
            sys.exit(f"{os.environ['API_TOKEN']} {os.getcwd()}")
    """)
    env = {"DATA": str(tmp_path / "data/set"), "WHO": "marguerite"}
    keys = {"grid": {"size": [1, 2]}, "seeds": 3, "env": env, "secrets": ["API_TOKEN"]}
    cloudrl.submit(**keys, **where, depends=["*"])

    cloudrl.pull(bundle="results.zip")

    text = text_of("results.zip")
    private = ["marguerite", "sesame", "private", str(tmp_path), f"_{socket.gethostname()}/"]
    assert [word for word in [*private, *where.values()] if word in text] == []
    assert reported(study, clone(), "results.zip") == reported(study, study.root)
    assert cloudrl.submit(**keys, **where, depends=["*"], dry_run=True).outlook.stale == 0


def test_imported_runs_are_bundled(study, clone):
    for algo, seed in ((algo, seed) for algo in (1, 2) for seed in range(3)):
        rows = ({"step": step, "episodic_return": algo * step + seed} for step in range(12))
        study.write(
            f"runs/{algo}/{seed}/metrics.jsonl", "".join(f"{json.dumps(r)}\n" for r in rows)
        )
    cloudrl.import_runs("old", study.root / "runs/{algo}/{seed}")

    cloudrl.pull(bundle="old.bundle")

    assert str(study.root) not in text_of("old.bundle")
    assert reported(study, clone(), "old.bundle") == reported(study, study.root)


def test_what_is_no_whole_bundle_is_refused(study):
    study.script("log(step=1, episodic_return=1)")
    cloudrl.submit()
    cloudrl.pull(bundle="good.zip")
    good, script = Path("good.zip").read_bytes(), Path("train.py").read_text()
    Path("cut.zip").write_bytes(good[:-40])
    Path("flipped.zip").write_bytes(good[:300] + bytes(40) + good[340:])
    Path("empty.zip").touch()
    for name, key, text in (("model", "data", ""), ("newer", "_bundle.json", '{"format": 2}')):
        with zipfile.ZipFile(f"{name}.zip", "w") as archive:
            archive.writestr(key, text)
    causes = dict.fromkeys(["cut.zip", "flipped.zip", "empty.zip", "./train.py"], "is damaged")

    for file, cause in (causes | {"model.zip": "but no bundle", "newer.zip": "Upgrade"}).items():
        assert cause in study.run("report", file, code=2).stderr

    assert "is no bundle" in study.run("pull", "--bundle", "train.py", code=2).stderr
    assert Path("train.py").read_text() == script
    assert "Leave out RUN" in study.run("pull", "seed=1", "--bundle", "a.zip", code=2).stderr


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("--data=/srv/lab/a.h5,/srv/other/a.h5", "--data=folder-1/a.h5,folder-2/a.h5"),
        ("/data/mine/cfg.yaml /data/miner/x", "./cfg.yaml folder-1/x"),
        ("s3://lab-bucket/sets/one s3://lab-bucket", "folder-1/one folder-2"),
        ("ALE/Pong-v5 {output}/a/b https://example.org/a/b",) * 2,
        ("run_ada_1 adam on gpu7", "run_name-1_1 adam on name-2"),
    ],
)
def test_paths_and_names_get_stand_ins(text, expected):
    hidden = Anonymiser(["/data/mine"], ["ada@lab.org", "gpu7.lab.org"])
    assert hidden.data({"params": {"a": text}}) == {"params": {"a": expected}}


def test_a_name_that_is_a_plain_word_spoils_no_setting():
    hidden, record = Anonymiser([], ["max"]), {"mode": "max", "metrics": {"/eval/max": 1}}
    assert hidden.data(record) == record
    events = "tb/events.out.tfevents.170.node-3.lab.org.88.0"
    assert hidden.writer(events) == "tb/events.out.tfevents.170.name-1.88.0"


def test_a_bundle_keeps_the_order_that_archived_runs_gave_the_configurations(study):
    study.script("log(step=1, episodic_return=seed)")
    cloudrl.submit(seeds=1, grid={"kind": ["a", "b"]})
    cloudrl.submit(seeds=1, grid={"kind": ["b", "a"]}, reset=True)

    cloudrl.pull(bundle="paper.zip")

    assert cloudrl.report("paper.zip").labels == cloudrl.report("train").labels

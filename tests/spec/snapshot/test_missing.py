"""A run that fails for want of something that the project has says so."""

import pytest

from cloudrl.core.records import Settings
from cloudrl.spec.snapshot.archive import snapshot_code
from cloudrl.spec.snapshot.missing import MissingFiles

HOME = "/tmp/cloudrl-0/run-0123456789abcdef"
NO_FILE = "FileNotFoundError: [Errno 2] No such file or directory:"
NO_MODULE = "ModuleNotFoundError: No module named"


@pytest.fixture
def explain(study):
    ignored = ("sim/_fast.cpython-311-x86_64-linux-gnu.so", "my data/a.npy", "maps/x.xml", ".env")
    for name in ("sim/__init__.py", "wandb/debug.txt", "../lib/__init__.py", "../a.cfg", *ignored):
        study.write(name, "")
    study.write(".gitignore", "*.so\nmy data/\nmaps/\nwandb/\n")
    (study.root / "arena.xml").symlink_to("maps/x.xml")
    study.write("out/old.txt", "")
    study.write(".cloudrlignore", "out/")
    code = snapshot_code(study.root)
    study.write("start/deep/model.pt", "")
    settings = Settings(folders=code.folders, inputs={"start": "archive"})
    return lambda line: MissingFiles(study.root, code.index, settings).explain([line])


@pytest.mark.parametrize(
    ("line", "said"),
    [
        (f"{NO_MODULE} 'sim._fast'", "`!/sim/_fast.cpython-311-x86_64-linux-gnu.so`"),
        ("ImportError: cannot import name '_fast' from 'sim' (x)", "did not get sim/_fast.cp"),
        (f"{NO_FILE} 'my data/a.npy'", "`!/my data/a.npy`"),
        (f"{NO_FILE} '{HOME}/files/sim/../maps/x.xml'", "`!/maps/x.xml`"),
        ("ValueError: ParseXML: Error opening file 'arena.xml'", "`!/maps/x.xml`"),
        ("OSError: ./maps/x.xml: cannot open shared object file", "`!/maps/x.xml`"),
        ("run.sh: line 2: .env: No such file or directory", "--secret"),
        (f"{NO_FILE} 'out/new.txt'", ".gitkeep"),
        ("RuntimeError: Parent directory out does not exist.", ".gitkeep"),
        (f"{NO_MODULE} 'lib'", "../lib. It lies above the project's root"),
        (f"{NO_FILE} '../a.cfg'", "above the project's root"),
        (f"{NO_FILE} '{HOME}/a.cfg'", "above the project's root"),
    ],
)
def test_the_cause_and_the_fix_are_named(explain, line, said):
    assert said in explain(line)


@pytest.mark.parametrize(
    "line",
    [
        f"{NO_MODULE} 'wandb'",
        f"{NO_FILE} 'nowhere.txt'",
        f"{NO_FILE} 'sim/nowhere.txt'",
        f"{NO_FILE} '../nowhere.txt'",
        f"{NO_FILE} '/etc/passwd'",
        f"{NO_FILE} 'start/deep/nowhere.pt'",
        "loaded maps/x.xml",
    ],
)
def test_other_failures_get_no_hint(explain, line):
    assert explain(line) is None


@pytest.mark.slow
def test_submit_and_status_give_a_fix_that_works(study):
    study.write("maps/[a].xml", "")
    study.write(".gitignore", "maps/")
    study.script("open('maps/[a].xml')")

    said = study.run("submit", code=1)

    line = r"!/maps/\[a].xml"
    assert f"`{line}`" in said.stdout + said.stderr
    assert f"`{line}`" in study.run("status").stdout
    study.write(".cloudrlignore", line)
    study.run("submit")

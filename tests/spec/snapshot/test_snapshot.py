import subprocess

import pytest

from cloudrl.core.errors import Refused
from cloudrl.core.store.archives import unpack
from cloudrl.core.store.root import Store
from cloudrl.spec.snapshot import archive
from cloudrl.spec.snapshot.archive import snapshot_code


def make(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(name)


def git(folder, *arguments):
    subprocess.run(["git", *arguments], cwd=folder, check=True, capture_output=True)


def names(root):
    return sorted(name for name in snapshot_code(root).index if not name.endswith("ignore"))


@pytest.fixture(params=["in git", "outside git"])
def root(request, tmp_path):
    root = tmp_path / "project"
    root.mkdir()
    if request.param == "in git":
        git(root, "init")
    return root


def test_what_is_ignored_is_left_out(root):
    make(root, "train.py", "a.ckpt", "keep.ckpt", "lib/b.py", "lib/b.tmp", "notes/n.txt", "é ü.py")
    (root / ".gitignore").write_text("*.ckpt\n!keep.ckpt\n")
    (root / "lib/.gitignore").write_text("*.tmp\n")
    (root / ".cloudrlignore").write_bytes("notes/\r\n".encode("utf-16"))

    assert names(root) == ["keep.ckpt", "lib/b.py", "train.py", "é ü.py"]


def test_keys_environments_and_stores_are_never_code(root):
    make(root, "train.py", ".env", "conf/.env.prod", "deploy.pem", "id_rsa", ".aws/credentials")
    make(root, "any/pyvenv.cfg", "any/lib/x.py", "__pycache__/x.pyc", ".cloudrl/x", "out/notes")
    Store(str(root / "out")).prepare()
    if (root / ".git").exists():
        git(root, "add", "--force", ".")

    assert names(root) == ["train.py"]


def test_git_decides_in_a_repository(tmp_path):
    make(tmp_path, "runs/launch.py", "forced.ckpt", "gone.py", "vendor/lib.py", "vendor/lib.o")
    (tmp_path / ".gitignore").write_text("*.ckpt\n")
    git(tmp_path, "init")
    git(tmp_path, "add", "--force", "forced.ckpt", "gone.py")
    (tmp_path / "gone.py").unlink()
    git(tmp_path / "vendor", "init")
    (tmp_path / "vendor/.git/info/exclude").write_text("*.o\n")

    assert names(tmp_path) == ["forced.ckpt", "runs/launch.py", "vendor/lib.py"]


def test_outside_git_earlier_training_is_left_out(tmp_path):
    make(tmp_path, "train.py", "runs/1/events", "wandb/log", "lib/runs/table.py")

    assert names(tmp_path) == ["lib/runs/table.py", "train.py"]


def test_a_project_that_the_repository_around_it_ignores_still_has_code(tmp_path):
    git(tmp_path, "init")
    (tmp_path / ".gitignore").write_text("scratch/\n")
    make(tmp_path, "scratch/idea/train.py")

    assert names(tmp_path / "scratch/idea") == ["train.py"]


def test_it_is_named_by_content_and_comes_back_whole(root, tmp_path):
    make(root, "run.sh", "lib/a.py")
    make(tmp_path, "common/shared.py")
    (root / "run.sh").chmod(0o755)
    (root / "alias").symlink_to("lib")
    (root / "common").symlink_to(tmp_path / "common")
    store, code = Store(str(tmp_path / "store")), snapshot_code(root)

    code.save(store)
    unpack(store.backend, code.id, tmp_path / "copy")

    assert (tmp_path / "copy/alias").is_symlink()
    assert not (tmp_path / "copy/common").is_symlink()
    assert snapshot_code(tmp_path / "copy").id == code.id
    (root / "run.sh").chmod(0o644)
    assert snapshot_code(root).id != code.id


def test_a_file_that_changes_before_it_is_stored_is_refused(root, tmp_path):
    make(root, "train.py")
    store, code = Store(str(tmp_path / "store")), snapshot_code(root)
    (root / "train.py").write_text("edited")

    with pytest.raises(Refused, match="changed while"):
        code.save(store)
    assert store.backend.keys("") == []


def test_a_link_to_a_folder_above_is_refused(root):
    (root / "up").symlink_to("..")

    with pytest.raises(Refused, match="leads to a folder that holds it"):
        snapshot_code(root)


def test_too_much_code_is_refused_with_the_largest_files(root):
    with (root / "replay.bin").open("wb") as file:
        file.truncate(archive.MOST_CODE_BYTES + 1)

    with pytest.raises(Refused, match=r"replay\.bin \(1,024 MiB\)"):
        snapshot_code(root)


def test_a_negation_brings_back_what_is_ignored(root):
    make(root, "sim/fast.so", "build/lib/core.so", "build/lib/core.o", "maps/a/b.bin", "seeds.log")
    make(root, "target/CACHEDIR.TAG", "target/sim.dylib", "env/pyvenv.cfg", "env/numpy.so")
    make(root, "old/slow.so")
    (root / ".gitignore").write_text("*.so\nbuild/\nmaps/\ntarget/\n")
    (root / ".cloudrlignore").write_text("!*.so\n!/maps/\n!seeds.log\n!target/*.dylib\n/old/*.so\n")

    assert names(root) == [
        "build/lib/core.so",
        "maps/a/b.bin",
        "seeds.log",
        "sim/fast.so",
        "target/sim.dylib",
    ]


@pytest.mark.parametrize("lines", ["!*", "!.env\n!a/*.pem\n!.cloudrl/\n!out/\n!.git/\n!.ssh/x"])
def test_no_negation_brings_back_keys_or_a_store(root, lines):
    make(root, "train.py", ".env", "a/deploy.pem", ".ssh/x", ".cloudrl/x", "out/notes", "token")
    Store(str(root / "out")).prepare()
    (root / ".cloudrlignore").write_text(lines)

    assert set(snapshot_code(root, leave_out=["token"]).index) == {".cloudrlignore", "train.py"}


def test_places_to_write_into_are_kept_but_ignored_data_is_not_feigned(root, tmp_path):
    make(root, "logs/.gitkeep", "logs/old.txt", "only/a.log", "data/rows", "big/rows", "no/.keep")
    for folder in (root / "plots/svg", tmp_path / "scratch"):
        folder.mkdir(parents=True)
    (root / "outside").symlink_to(tmp_path / "scratch")
    (root / "inside").symlink_to("big")
    (root / ".gitignore").write_text("logs/\ndata/\nbig/\n")
    (root / ".cloudrlignore").write_text("no/\n")

    folders = snapshot_code(root).folders

    assert folders == ["big", "logs", "no", "only", "outside", "plots", "plots/svg"]

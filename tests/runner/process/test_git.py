"""What git answers when a run asks."""

import json
import os

import pytest

from tests.cli import outputs
from tests.testbed.git import commit, git

pytestmark = pytest.mark.slow

ASKS = """
    def git(*arguments):
        return subprocess.check_output(["git", *arguments], text=True)
"""
QUESTIONS = [
    "rev-parse HEAD",
    "rev-parse --abbrev-ref HEAD",
    "describe --always --dirty",
    "describe --always --tags",
    "log -1 --format=%H%an%ad%B",
    "diff --relative",
    "diff --relative HEAD",
    "diff-index --name-only --relative HEAD",
]


@pytest.mark.parametrize("kind", ["plain", "subfolder", "sha256", "detached", "tagged"])
def test_git_answers_as_it_does_by_hand(study, tmp_path, kind):
    top = tmp_path if kind == "subfolder" else study.root
    git(top, "init", "-q", *(["--object-format=sha256"] if kind == "sha256" else []))
    study.script(f"""{ASKS}
    assert git("rev-parse", "--show-toplevel").strip() == os.getcwd()
    answers = [git(*question.split()) for question in reversed({QUESTIONS})][::-1]
    tell("answers", json.dumps([answers, git("status", "--porcelain")]))
    """)
    for name in ("edited.txt", "é/kept.txt", "é.txt", ".env", "../above.txt"):
        study.write(name, "committed\n")
    (study.root / "link").symlink_to(study.root / "edited.txt")
    commit(top)
    git(top, "tag", *(["v1"] if kind == "detached" else ["-am", "One", "v1"]))
    if kind != "tagged":
        commit(top, "Tune")
    if kind == "detached":
        git(top, "checkout", "-q", "--detach")
    study.write("edited.txt", "edited\n")
    by_hand = [git(study.root, *question.split()) for question in QUESTIONS]

    (run,) = study.json("submit")["runs"]

    assert json.loads(study.told("answers")[0]) == [by_hand, " M edited.txt\n"]
    assert outputs(run) == {}


def test_no_remote_history_or_key_travels(study):
    git(study.root, "init", "-q")
    git(study.root, "remote", "add", "origin", "https://ada:SENTINEL@example.invalid/x.git")
    study.write("old.txt", "SENTINEL")
    commit(study.root, "SENTINEL")
    for name, text in {"old.txt": "", ".env": "SENTINEL 2", "private.txt": "SENTINEL 3"}.items():
        study.write(name, text)
    study.write(".cloudrlignore", "private.txt")
    study.script(
        f"""{ASKS}
    tell("objects", git("cat-file", "--batch-all-objects", "--batch").encode(errors="replace"))
    """.replace("text=True", "errors='replace'")
    )
    commit(study.root)

    study.run("submit")

    (objects,) = study.told("objects")
    assert "Ada" in objects
    assert "SENTINEL" not in objects
    stored = (path for path in study.root.glob(".cloudrl/**/*") if path.is_file())
    assert not any(b"SENTINEL" in path.read_bytes() for path in stored)


def test_gitpython_with_a_bucket_and_other_repositories(study, tmp_path, tools, aws, stack):
    other = tmp_path / "other"
    other.mkdir()
    study.script(f"""
        sys.path.append({str(tools)!r})
        import git
        repo = git.Repo(search_parent_directories=True)
        assert repo.working_tree_dir == os.getcwd() and not repo.is_dirty() and not repo.remotes
        head = repo.head.object
        tell("heads", f"{{head.hexsha}} {{repo.active_branch}} {{head.summary}}")
        tell("others", git.Repo({str(other)!r}).git.rev_parse("HEAD"))
        repo.index.commit("A run's own")
        sys.exit(attempt == 1)
    """)
    for folder in (study.root, other):
        git(folder, "init", "-qb", "work")
        commit(folder)

    study.run("submit", "--retries", "1", "--store", f"s3://{stack.bucket}")

    assert study.told("heads") == [f"{git(study.root, 'rev-parse', 'HEAD').strip()} work Train"] * 2
    assert study.told("others") == git(other, "rev-parse", "HEAD").split() * 2
    listing = aws.client("s3").list_objects_v2(Bucket=stack.bucket)["Contents"]
    assert not [each["Key"] for each in listing if ".git" in each["Key"]]


def test_before_the_first_commit_the_top_is_still_the_runs_folder(study):
    git(study.root, "init", "-q")
    study.script(f"{ASKS}\n    tell('top', git('rev-parse', '--show-toplevel').strip())")

    (run,) = study.json("submit")["runs"]

    assert list(map(os.path.realpath, study.told("top"))) == [run["path"]]


def test_a_repository_around_the_store_is_not_taken_for_the_projects(study, tmp_path):
    git(tmp_path, "init", "-q", "results")
    study.script("tell('code', subprocess.call(['git', 'rev-parse', '--show-toplevel']))")

    study.run("submit", "--store", str(tmp_path / "results/store"))

    assert study.told("code") == ["128"]

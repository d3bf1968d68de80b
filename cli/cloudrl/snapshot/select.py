"""Which files are the project's code."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Iterator
from pathlib import Path

from pathspec import GitIgnoreSpec

from cloudrl.errors import Refused
from cloudrl.experiment.text_file import read_text
from cloudrl.runner.workspace import OUTPUT, is_cache
from cloudrl.store.root import FORMAT_KEY

IGNORE_FILE = ".cloudrlignore"

# Not even when git tracks them.
_NEVER = GitIgnoreSpec.from_lines(
    f"""
    .git .cloudrl /cloudrl-results /{OUTPUT} *.pyc .DS_Store *.log nohup.out cloudrl.schema.json
    .env .env.* *.env .envrc .netrc _netrc .pypirc .git-credentials .aws .ssh .gnupg
    *.pem *.key *.p12 *.pfx *.ppk id_rsa* id_dsa* id_ecdsa* id_ed25519*
    """.split()
)
# Outside git nobody has said what is not code, so leave out what training and editors leave.
_CLUTTER = GitIgnoreSpec.from_lines(
    """
    /runs/ /outputs/ /multirun/ /logs/ /videos/ wandb/ mlruns/ ray_results/ lightning_logs/
    node_modules/ .ipynb_checkpoints/ .idea/ .vscode/ .hg/ .svn/ .tox/ *.swp *~
    """.split()  # noqa: SIM905
)
_OUR_JSON = re.compile(
    rb'{\n  "experiment": ".*",\n  "project": ".*",\n  "store": "|{\n  "metric": ".*",\n  "mode"'
)


def project_files(root: Path, leave_out: Iterable[str] = ()) -> Iterator[str]:
    """Names relative to the root: what git tracks or would track, less what is ignored."""
    left_out = set(leave_out)
    ignored = _read_ignores(root / IGNORE_FILE)
    wanted_folders: dict[str, bool] = {"": True}

    def is_wanted(name: str, is_folder: bool) -> bool:
        if is_folder and name in wanted_folders:
            return wanted_folders[name]
        pattern = f"{name}/" if is_folder else name
        wanted = (
            is_wanted(os.path.dirname(name), is_folder=True)
            and name not in left_out
            and not ignored.match_file(pattern)
            and not is_never_code(root, name, is_folder)
        )
        if is_folder:
            wanted_folders[name] = wanted
        return wanted

    def visit(prefix: str, ignores: list[tuple[str, GitIgnoreSpec]]) -> Iterator[str]:
        folder = root / prefix
        names = _git_files(folder) if not prefix or (folder / ".git").exists() else None
        if names is None:
            ignores = [*ignores, (prefix, _read_ignores(folder / ".gitignore"))]
            names = [
                name
                for name in os.listdir(folder)
                if not _is_ignored(prefix + name, (folder / name).is_dir(), ignores)
            ]
        for name in sorted(prefix + name.rstrip("/") for name in names):
            path = root / name
            if not os.path.lexists(path) or not is_wanted(name, path.is_dir()):
                continue
            if path.is_dir() and link_within(root, name) is None:
                _refuse_loop(root, name)
                yield from visit(f"{name}/", ignores)  # also a submodule, or a link to outside
            elif link_within(root, name) is not None or (path.is_file() and not _is_ours(path)):
                yield name

    return visit("", [("", _CLUTTER)])


def is_never_code(root: Path, name: str, is_folder: bool) -> bool:
    if _NEVER.match_file(f"{name}/" if is_folder else name):
        return True
    return is_folder and (is_cache(str(root / name)) or _is_store(root / name))


def input_files(path: Path) -> Iterator[str]:
    """Everything below a folder, through links too."""
    for parent, folders, names in os.walk(path, followlinks=True):
        for name in folders:
            _refuse_loop(path, os.path.relpath(os.path.join(parent, name), path))
        for name in names:
            if os.path.isfile(os.path.join(parent, name)):
                yield os.path.relpath(os.path.join(parent, name), path)


def link_within(root: Path, name: str) -> str | None:
    """The relative target of a link that stays in the project.

    Any other link is followed and its content copied: kept, it would dangle on a worker, and
    here it would let a run write outside its folder.
    """
    path = root / name
    if not path.is_symlink():
        return None
    target = Path(os.path.realpath(path))
    return os.path.relpath(target, path.parent) if target.is_relative_to(root) else None


def git_commit(root: Path) -> str | None:
    result = _git(root, "rev-parse", "--verify", "--quiet", "HEAD")
    return result.stdout.decode().strip() if result and result.returncode == 0 else None


def _git_files(folder: Path) -> list[str] | None:
    """None where git has no say: outside a repository, or in a folder that it ignores whole."""
    ignored = _git(folder, "check-ignore", "--quiet", ".")
    if ignored is None or b"not a git repository" in ignored.stderr:
        return None
    if ignored.returncode == 0 and not (folder / ".git").exists():
        return None
    result = _git(folder, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    assert result is not None
    if result.returncode:
        problem = result.stderr.decode(errors="replace").strip()
        raise Refused(f"git cannot list the files of {folder}: {problem}")
    return list({os.fsdecode(name) for name in result.stdout.split(b"\0") if name})


def _git(folder: Path, *arguments: str) -> subprocess.CompletedProcess[bytes] | None:
    if not shutil.which("git"):
        return None
    env = {**os.environ, "LC_ALL": "C"}
    return subprocess.run(["git", *arguments], cwd=folder, env=env, capture_output=True)


def _read_ignores(file: Path) -> GitIgnoreSpec:
    text = read_text(file, errors="replace") if file.is_file() else ""
    try:
        return GitIgnoreSpec.from_lines(text.splitlines())
    except ValueError as error:
        raise Refused(f"{file}: {error}. Correct or remove that line.") from error


def _is_ignored(name: str, is_folder: bool, ignores: list[tuple[str, GitIgnoreSpec]]) -> bool:
    for prefix, patterns in reversed(ignores):  # the nearest file with an opinion decides
        verdict = patterns.check_file(name.removeprefix(prefix) + "/" * is_folder).include
        if verdict is not None:
            return verdict
    return False


def _is_ours(file: Path) -> bool:
    """Whether cloudrl's output is going there, or went there with --json."""
    status = file.stat()
    if any(os.path.samestat(status, os.fstat(stream)) for stream in (1, 2)):
        return True
    if file.suffix != ".json" or not os.access(file, os.R_OK):
        return False
    with file.open("rb") as stream:
        return _OUR_JSON.match(stream.read(1024)) is not None


def _is_store(folder: Path) -> bool:
    return (folder / FORMAT_KEY).exists()


def _refuse_loop(root: Path, name: str) -> None:
    path = root / name
    if path.is_symlink():
        above = (parent.resolve() for parent in path.parents if parent.is_relative_to(root))
        if any(parent.is_relative_to(path.resolve()) for parent in above):
            raise Refused(
                f"The link {path} leads to a folder that holds it. "
                f"Remove it, or name it in {IGNORE_FILE}."
            )

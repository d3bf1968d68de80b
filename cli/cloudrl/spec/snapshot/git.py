"""Asks git about a project."""

import os
import shutil
import subprocess
from pathlib import Path

from cloudrl.core.errors import Refused

_NOT_INSTALLED = 127


def git_commit(root: Path) -> str | None:
    return git_answer(root, "rev-parse", "--verify", "--quiet", "HEAD")


def git_changes(root: Path) -> dict[str, bool]:
    """Maps each name below `root` that differs from the commit to whether git tracks it."""
    prefix = git_answer(root, "rev-parse", "--show-prefix") or ""
    options = ("--untracked-files=all", "--no-renames", "--ignore-submodules=untracked")
    lines = os.fsdecode(git_output(root, "status", "--porcelain", "-z", *options, ".")).split("\0")
    return {line[3 + len(prefix) :].rstrip("/"): line[:2] != "??" for line in lines if line}


def git_files(folder: Path) -> list[str] | None:
    """Lists what git tracks or would track. It is None outside git or in an ignored folder."""
    ignored = _git(folder, "check-ignore", "--quiet", ".")
    if ignored.returncode == _NOT_INSTALLED or b"not a git repository" in ignored.stderr:
        return None
    if ignored.returncode == 0 and not (folder / ".git").exists():
        return None
    listing = git_output(folder, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    return list({os.fsdecode(name) for name in listing.split(b"\0") if name})


def tracked_files(folder: Path) -> list[str]:
    """Lists what the repository at `folder` tracks, which is nothing if git cannot read it."""
    return os.fsdecode(_git(folder, "ls-files", "-z").stdout).split("\0")


def git_answer(folder: Path, *arguments: str) -> str | None:
    """Returns the line that git prints, or None if it has no answer or is not installed."""
    result = _git(folder, *arguments)
    return None if result.returncode else os.fsdecode(result.stdout).removesuffix("\n")


def git_output(folder: Path, *arguments: str, stdin: bytes = b"") -> bytes:
    """Returns what git prints in a folder that is known to lie in a repository."""
    result = _git(folder, *arguments, stdin=stdin)
    if result.returncode:
        problem = result.stderr.decode(errors="replace").strip()
        raise Refused(f"`git {arguments[0]}` failed in {folder}: {problem}")
    return result.stdout


def _git(folder: Path, *arguments: str, stdin: bytes = b"") -> subprocess.CompletedProcess[bytes]:
    if not shutil.which("git"):
        return subprocess.CompletedProcess([], _NOT_INSTALLED, b"", b"git is not installed")
    env = {**os.environ, "LC_ALL": "C", "GIT_OPTIONAL_LOCKS": "0", "GIT_NO_REPLACE_OBJECTS": "1"}
    command = ["git", *arguments]
    return subprocess.run(command, cwd=folder, env=env, input=stdin, capture_output=True)

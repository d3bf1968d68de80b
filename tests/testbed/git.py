"""Real git, for projects that tests make."""

import subprocess


def git(folder, *arguments):
    identity = ("-c", "user.name=Ada", "-c", "user.email=ada@example.invalid")
    return subprocess.check_output(["git", *identity, *arguments], cwd=folder, text=True)


def commit(folder, message="Train"):
    git(folder, "add", "--force", ".")
    git(folder, "commit", "--allow-empty", "-qm", message)

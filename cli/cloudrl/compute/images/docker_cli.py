"""Runs the `docker` command, and tells the user what to install when part of it is missing."""

import platform
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from cloudrl.core.errors import CloudrlError, Refused

_QEMU = {"amd64": "x86_64", "arm64": "aarch64"}


def native_architecture() -> str:
    return "arm64" if platform.machine() in ("arm64", "aarch64") else "amd64"


def attempt(*arguments: str, stdin: str = "") -> subprocess.CompletedProcess[str]:
    if not shutil.which("docker"):
        raise Refused(
            "Docker is not installed. Run `sudo apt-get install docker.io docker-buildx`, "
            "or on macOS `brew install --cask docker`."
        )
    return subprocess.run(["docker", *arguments], input=stdin, capture_output=True, text=True)


def run(*arguments: str, stdin: str = "") -> str:
    result = attempt(*arguments, stdin=stdin)
    if result.returncode:
        raise CloudrlError(f"`docker {' '.join(arguments[:3])}` failed: {result.stderr.strip()}")
    return result.stdout


def build(*arguments: str) -> None:
    """Runs a build, with its progress on stderr."""
    command = ["docker", "buildx", "build", *arguments]
    if subprocess.run(command, stdin=subprocess.DEVNULL, stdout=sys.__stderr__).returncode:
        raise CloudrlError("The build failed; Docker's output above gives the step and the cause.")


def require_buildx() -> None:
    if attempt("buildx", "version").returncode:
        raise Refused(
            "Docker has no buildx plugin. Run `sudo apt-get install docker-buildx` "
            "(`docker-buildx-plugin` with Docker's own packages), or `brew install docker-buildx`."
        )


def require_engine() -> None:
    result = attempt("version")
    if "permission denied" in result.stderr.lower():
        raise Refused(
            "You may not use Docker. Run `sudo usermod -aG docker $USER`, and log in again."
        )
    if result.returncode:
        raise Refused(
            "No Docker engine answers. Run `sudo systemctl start docker`, or open Docker Desktop."
        )


def local_image_id(name: str) -> str | None:
    result = attempt("image", "inspect", "--format", "{{.Id}}", name)
    return None if result.returncode else result.stdout.strip()


@dataclass(frozen=True)
class Builder:
    driver: str
    architectures: set[str]

    @classmethod
    def current(cls) -> "Builder":
        text = run("buildx", "inspect", "--bootstrap")
        driver = re.search(r"^Driver:\s*(\S+)", text, re.MULTILINE)
        return cls(driver[1] if driver else "docker", set(re.findall(r"linux/(\w+)", text)))

    def require(self, architecture: str) -> None:
        # An older engine lists only the emulators that were there when it started.
        emulator = Path(f"/proc/sys/fs/binfmt_misc/qemu-{_QEMU[architecture]}")
        if architecture not in self.architectures and not emulator.exists():
            raise Refused(
                f"This machine cannot build for linux/{architecture}. Run `docker run --privileged "
                f"--rm tonistiigi/binfmt --install {architecture}`, or narrow --platform."
            )

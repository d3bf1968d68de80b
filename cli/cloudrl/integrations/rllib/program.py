"""The trainer, as a run finds it in its folder."""

from pathlib import Path

PACKAGE = "cloudrl_rllib"
FOLDER = Path(__file__).with_name("trainer")


def command(module: str, python: str = "python") -> list[str]:
    return [python, "-m", f"{PACKAGE}.{module}"]


def is_in(command: list[str]) -> bool:
    return any(word.startswith(f"{PACKAGE}.") for word in command)


def shipped() -> dict[str, Path]:
    return {f"{PACKAGE}/{path.name}": path for path in FOLDER.glob("*.py")}

"""What the trainer's programs share: flags, errors, warnings, logging to W&B and exiting."""

from __future__ import annotations

import argparse
import contextlib
import difflib
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NoReturn

WARNING = "Warning: "


class Unusable(Exception):
    """The experiment cannot work. The message gives the cause and the fix."""


def warn(message: str) -> None:
    print(f"{WARNING}{message}", file=sys.stderr)


def did_you_mean(word: str, known: Iterable[str]) -> str:
    found = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean '{found[0]}'?" if found else ""


def common_flags() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser()
    parser.add_argument("--file", help="a Python file that defines `config`")
    parser.add_argument("--restore", help="the checkpoint to start from")
    parser.add_argument("--checkpoint-freq", type=int, default=0, help="in iterations")
    parser.add_argument("--object-store-memory", type=int, help="in bytes")
    parser.add_argument("--log-level")
    parser.add_argument("--wandb", action="store_true")
    parser.add_argument("--wandb-run-name")
    return parser


@contextlib.contextmanager
def wandb_log(flags: argparse.Namespace, config: dict[str, Any]) -> Iterator[Callable[..., Any]]:
    """Yields a function that logs a row to W&B. The environment has the project, id and key."""
    if not flags.wandb:
        yield lambda _: None
        return
    try:
        import wandb
    except ImportError as error:
        raise Unusable("Logging to W&B needs its library. Run `pip install wandb`.") from error
    with wandb.init(name=flags.wandb_run_name, config=config) as run:
        yield run.log


def run_and_exit(main: Callable[[], None]) -> NoReturn:
    try:
        main()
    except Unusable as error:
        sys.exit(f"Error: {error}")
    sys.stdout.flush()
    # Unloading torch takes a second, in which the runner would see the last row and send SIGTERM.
    os._exit(0)

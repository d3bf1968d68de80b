"""What the trainer's programs share: flags, Python configs, messages, W&B and exiting."""

from __future__ import annotations

import argparse
import contextlib
import difflib
import importlib.util
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from types import ModuleType
from typing import Any, NoReturn

from ray import cloudpickle

WARNING = "Warning: "

_MODULE = "rllib_experiment"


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


def execute(path: str, beside: str | None = None) -> ModuleType:
    """Executes a Python config once. It imports from its own folder, or from `beside`."""
    if _MODULE in sys.modules:
        return sys.modules[_MODULE]
    folder = os.path.abspath(os.path.dirname(path) if beside is None else beside)
    sys.path.insert(0, folder)
    paths = [folder, os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))  # for Ray's workers
    spec = importlib.util.spec_from_file_location(_MODULE, path)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[_MODULE] = importlib.util.module_from_spec(spec)
    sys.argv = [path]  # RLlib's own examples parse it as they are read
    cloudpickle.register_pickle_by_value(module)  # workers cannot import it by that name
    spec.loader.exec_module(module)
    return module

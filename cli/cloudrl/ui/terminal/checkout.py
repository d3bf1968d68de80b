"""Formats a checkout for the terminal."""

import shlex
from collections.abc import Iterator

from rich.text import Text

from cloudrl.core.errors import listed
from cloudrl.spec.labels import SHORT_ID
from cloudrl.state.checkout import Checkout
from cloudrl.ui.terminal.tables import plain

_KEY_WIDTH = 12


def checkout_text(checkout: Checkout) -> Iterator[Text]:
    return (plain(f"{key:{_KEY_WIDTH}}{value}") for key, value in _facts(checkout) if value)


def _facts(checkout: Checkout) -> Iterator[tuple[str, str | None]]:
    attempt = f"attempt {checkout.attempt}" if checkout.attempt else "not started"
    yield "run", f"{checkout.run[:SHORT_ID]} of {checkout.experiment}, {attempt}"
    yield "code", checkout.path if checkout.has_code else "none, as it was run with --no-code"
    yield "commit", checkout.commit and checkout.commit + _edits(checkout.uncommitted)
    yield "image", checkout.image
    yield "python", checkout.python or "not recorded"
    if checkout.packages is not None:
        yield "packages", f"{len(checkout.packages):,}, in {checkout.requirements}"
    left_out = "" if checkout.has_inputs else " (--inputs writes it)"
    for name, source in checkout.inputs.items():
        yield "input", f"{name}={source}{left_out}"
    if checkout.checkpoint:
        yield "checkpoint", checkout.checkpoint[0] + left_out
    for name, path in checkout.mounts.items():
        yield "mount", f"{name}={path} (not stored; link it into the code)"
    yield "secrets", ", ".join(checkout.secrets)
    yield "command", shlex.join(checkout.command)
    yield "to repeat", shlex.quote(checkout.script)


def _edits(names: list[str] | None) -> str:
    if names is None:
        return ""
    return f", with uncommitted edits to {listed(set(names))}" if names else ", with no edits"

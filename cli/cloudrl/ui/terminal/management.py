"""Formats what `list`, `rm`, `gc` and `checkout` return for the terminal."""

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence

from rich.console import Group as Renderables
from rich.table import Table
from rich.text import Text

from cloudrl.core.errors import listed
from cloudrl.spec.labels import SHORT_ID
from cloudrl.state.checkout import Checkout
from cloudrl.state.cost import NOT_COUNTED, added, span
from cloudrl.state.deletion_summary import Garbage, Removal, in_units
from cloudrl.state.status import Overview
from cloudrl.ui.status_text import when
from cloudrl.ui.terminal.tables import PLAIN_TABLE, plain, summary

_KEY_WIDTH = 12


def experiments_table(experiments: Sequence[Overview]) -> Table:
    cost = ["cost"] if any(each.billed for each in experiments) else []
    size = ["size"] if any(each.size is not None for each in experiments) else []
    headers = ("project", "experiment", "owner", "queue", "submitted", *cost, *size, "runs")
    table = Table(*headers, **PLAIN_TABLE)
    for each in experiments:
        name = each.experiment + (f" ({', '.join(each.stages)})" if each.stages else "")
        cells = [each.project, name, each.owner or "", each.queue, when(each.submitted)]
        cells += [_cost([each])] if cost else []
        cells += ["unknown" if each.size is None else in_units(each.size)] if size else []
        table.add_row(*map(plain, cells), summary(Counter(each.states).elements()))
    return table


def totals(experiments: Sequence[Overview]) -> Renderables:
    is_billed = any(each.billed for each in experiments)
    parts: list[Table | Text] = []
    for key in ("owner", "project"):
        table = Table(key, "live runs", *(["cost"] if is_billed else []), **PLAIN_TABLE)
        for name in sorted({getattr(each, key) or "" for each in experiments}):
            own = [each for each in experiments if (getattr(each, key) or "") == name]
            cells = [name or "not recorded", str(sum(each.held for each in own))]
            table.add_row(*map(plain, [*cells, _cost(own)] if is_billed else cells))
        parts += [Text(), table]
    if is_billed:
        parts += [Text(), Text(f"Costs are estimates, without {NOT_COUNTED}.")]
    return Renderables(*parts)


def total_size(experiments: Sequence[Overview]) -> Text:
    # An experiment that several people share may be listed for each.
    sizes = {(each.store, each.project, each.experiment): each.size or 0 for each in experiments}
    return Text(f"\n{in_units(sum(sizes.values()))} in all, without code and inputs.")


def _cost(experiments: Sequence[Overview]) -> str:
    known = added(each.spent for each in experiments if each.spent)
    if known is None:
        return "unknown"
    return span(known) if all(each.spent for each in experiments) else f"{span(known)} and more"


def removal_text(removal: Removal) -> Text:
    if not (removal.runs or removal.archived or removal.whole or removal.size):
        return plain(f"{removal.experiment}: nothing to remove; no such run is archived.")
    if removal.undone:
        verb = "Would bring back" if removal.dry_run else "Brought back"
        return plain(f"{verb} {removal} in {removal.store}.")
    verb, free = ("Would remove", "free") if removal.dry_run else ("Removed", "freed")
    text = f"{verb} {removal} from {removal.store}{removal.outcome(free)}"
    if removal.whole and not removal.dry_run:
        text += " `cloudrl gc` frees its code and inputs."
    return plain(text)


def garbage_text(found: Sequence[Garbage]) -> Text:
    lines = [plain(_garbage_line(garbage)) for garbage in found]
    return Text("\n").join(lines or [Text("There is no store yet. Name one with --store.")])


def _garbage_line(garbage: Garbage) -> str:
    verb, free = ("Would delete", "free") if garbage.dry_run else ("Deleted", "freed")
    line = f"{verb} {garbage} from {garbage.store}{garbage.outcome(free)}"
    if not garbage.objects:
        line = f"There is nothing to delete in {garbage.store}."
    if garbage.spared:
        line += f" Unused, but newer than --older-than: {garbage.spared:,}."
    return line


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

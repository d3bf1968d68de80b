"""Formats what `rm` and `gc` did for the terminal."""

from collections.abc import Sequence

from rich.text import Text

from cloudrl.state.deletion_summary import Garbage, Removal, in_units
from cloudrl.ui.terminal.tables import plain


def removal_text(removal: Removal) -> Text:
    if not (removal.runs or removal.archived or removal.whole or removal.size):
        return plain(f"{removal.experiment}: nothing to remove; no such run is archived.")
    verb, free = ("Would remove", "free") if removal.dry_run else ("Removed", "freed")
    text = f"{verb} {removal} from {removal.store}, and {free} {in_units(removal.size)}."
    if removal.whole and not removal.dry_run:
        text += " `cloudrl gc` frees its code and inputs."
    return plain(text)


def garbage_text(found: Sequence[Garbage]) -> Text:
    lines = [plain(_line(garbage)) for garbage in found]
    return Text("\n").join(lines or [Text("There is no store yet. Name one with --store.")])


def _line(garbage: Garbage) -> str:
    verb, free = ("Would delete", "free") if garbage.dry_run else ("Deleted", "freed")
    line = f"{verb} {garbage} from {garbage.store}, and {free} {in_units(garbage.size)}."
    if not garbage.objects:
        line = f"There is nothing to delete in {garbage.store}."
    if garbage.spared:
        line += f" Unused, but newer than --older-than: {garbage.spared:,}."
    return line

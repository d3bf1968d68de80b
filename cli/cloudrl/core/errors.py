"""The errors that users see. Each message gives the cause and the fix."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

_MOST_NAMED = 5


class CloudrlError(Exception):
    """An operation failed."""

    exit_code = 1
    transient = False  # whether trying again later may work


class Refused(CloudrlError):
    """The input cannot work, and nothing was started."""

    exit_code = 2


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """Returns a sentence to append that names the nearest known word, or else nothing."""
    import difflib  # every start of cloudrl imports this module

    nearest = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean '{nearest[0]}'?" if nearest else ""


def first_few(names: Sequence[str], most: int = _MOST_NAMED) -> str:
    more = len(names) - most
    return ", ".join(names[:most]) + (f" and {more} more" if more > 0 else "")


def listed(names: set[str]) -> str:
    return first_few(sorted(names))

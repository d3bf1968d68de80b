"""Reads the filter of the table of runs: the command line's selectors, states and plain words."""

import re
import shlex
from collections.abc import Hashable, Sequence
from typing import NamedTuple, get_args

from cloudrl.core.errors import Refused
from cloudrl.core.group_by import group_by
from cloudrl.core.records import State
from cloudrl.spec.labels import VARIANT
from cloudrl.spec.selectors import SIGN, Facts, NoMatch, Selector
from cloudrl.state.status import RunStatus

# The spaces in `score > 400` and `[64, 64]`, or else quoted text, whose spaces stay.
_LOOSE = re.compile(r"""("[^"]*"|'[^']*')|\s+([<>]=?|!?=)\s*|([<>]=?|,)\s+""")
_UNEQUAL = re.compile(r"^([^-=,][^=,]*)!=")  # which a minus says too
_KEY = re.compile(r"(?:^|,)([^,=]+)=")
_ID = re.compile(r"[0-9a-f]{4,}")


class Filtered(NamedTuple):
    places: list[int]
    notes: list[str]  # why a word cannot be read, or fits no run


class RunFilter:
    """Keeps the runs that every word fits, and that no word after a minus does.

    Words about the same thing, as in `seed=1 seed=2`, are alternatives, as on the command line.
    `texts` has for each run what a plain word is looked for in.
    """

    def __init__(
        self, runs: Sequence[RunStatus], facts: Sequence[Facts], texts: Sequence[str]
    ) -> None:
        self._runs, self._texts = runs, texts
        self._selector = Selector(runs, facts, compares=True)
        self._variants = {run.variant for run in runs}

    def apply(self, text: str) -> Filtered:
        try:
            words = shlex.split(_LOOSE.sub(lambda it: it[1] or it[2] or it[3], text))
        except ValueError:
            return Filtered([], ["A quote or a backslash is left open. Close it, or remove it."])
        fits: dict[str, set[int]] = {}
        notes = []
        for word in (_UNEQUAL.sub(r"-\1=", word) for word in words if word.strip("-")):
            try:
                fits[word] = set(self._places(word.removeprefix("-")))
            except NoMatch as error:
                fits[word] = set()
                notes += [] if word.startswith("-") else [str(error)]
            except Refused as error:
                return Filtered([], [str(error)])
        kept = set(range(len(self._runs)))
        for alike in group_by(fits, self._subject).values():
            found = set[int]().union(*(fits[word] for word in alike))
            kept = kept - found if alike[0].startswith("-") else kept & found
        if fits and not kept and not notes:
            notes = [_why_none(fits)]
        return Filtered(sorted(kept), notes)

    def _places(self, word: str) -> list[int]:
        if word in self._variants or SIGN.search(word):
            return self._selector.places(word)
        if (word := word.lower()) in get_args(State):
            found = [place for place, run in enumerate(self._runs) if run.state == word]
            why = f"No run's state is {word}."
        else:
            pairs = enumerate(zip(self._runs, self._texts, strict=True))
            found = [n for n, (run, own) in pairs if run.id.startswith(word) or word in own.lower()]
            why = f"No run has '{word}' in its id, configuration, task or cause. Try KEY=VALUE."
        if not found:
            raise NoMatch(why)
        return found

    def _subject(self, word: str) -> Hashable:
        """Returns what is the same for words that are alternatives."""
        if word.startswith("-"):
            return None
        if word in self._variants:
            return frozenset([VARIANT])
        if word.lower() in get_args(State):
            return frozenset(["state"])
        if _ID.fullmatch(word) and any(run.id.startswith(word) for run in self._runs):
            return frozenset(["run"])
        return frozenset(_KEY.findall(word)) if set(SIGN.findall(word)) == {"="} else word


def _why_none(fits: dict[str, set[int]]) -> str:
    counts = (
        f"{word} {'leaves out' if word.startswith('-') else 'fits'} {len(own):,}"
        for word, own in fits.items()
    )
    return f"No run is left: {', '.join(counts)}."

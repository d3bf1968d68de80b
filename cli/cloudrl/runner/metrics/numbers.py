"""Reads numbers as scripts and spreadsheets write them."""

from __future__ import annotations

import re
from typing import Iterable

from cloudrl.runner.metrics.parser import OnSkip

# What str() makes of a PyTorch or NumPy scalar, which is how many of them reach a CSV file.
_WRAPPED = re.compile(r"(?:tensor|np\.(?:float|u?int)\d+)\(\[?([^,()\[\]]+)\]?(?:,.*)?\)")
_TRUTHS = {"true": 1.0, "false": 0.0, "np.true_": 1.0, "np.false_": 0.0}
# By decimal mark: a number whose thousands may be set apart by another sign.
_FORMS = {
    mark: re.compile(
        rf"[-+]?(?:\d+|[1-9]\d{{0,2}}([{other}' \u2019\xa0\u2009\u202f])(?:\d{{2,3}}\1)*\d{{3}})"
        rf"(?:[{mark}]\d+)?(?:[eE][-+]?\d+)?"
    )
    for mark, other in (".,", ",.")
}
_PYTHON_GROUPS = re.compile(r"\d{1,3}(_\d{3})+")


def parse_number(text: str) -> float | None:
    """Reads a number as Python prints it. True is 1."""
    if wrapped := _WRAPPED.fullmatch(text):
        text = wrapped.group(1)
    try:
        return float(text) if "_" not in text else _TRUTHS.get(text.lower())  # 123_000 is an id
    except ValueError:
        return _TRUTHS.get(text.lower())


class Numbers:
    """Reads one file's numbers, and learns from them whether its decimal mark is a comma."""

    def __init__(self, on_skip: OnSkip) -> None:
        self._on_skip = on_skip
        self._mark: str | None = "."  # its decimal mark, if known
        self._delimiter = ""
        self._guesses: dict[str, str] = {}  # a text that was read with each mark before then

    def learn(self, where: str, cells: Iterable[str], delimiter: str) -> None:
        """Looks for the decimal mark in a table's row. Only a table may have decimal commas."""
        self._mark, self._delimiter = self._mark if self._delimiter else None, delimiter
        if self._mark == ".":  # a comma is weaker evidence, since 64,64 may be a label
            return
        found = (self._readings(cell) for cell in cells if "." in cell or "," in cell)
        marks = {mark for each in found if len(each) == 1 for mark in each}
        self._mark = "." if "." in marks else next(iter(marks), self._mark)
        for mark, text in self._guesses.items() if self._mark else ():
            if mark != self._mark:
                cause = "a number above may be misread, as only this row shows the decimal mark"
                self._on_skip(where, cause, text)

    def read(self, text: str, is_step: bool = False) -> float | None:
        plain = parse_number(text) if text else None
        if plain is not None and (self._mark == "." or "." not in text):
            return plain
        if is_step and _PYTHON_GROUPS.fullmatch(text):
            return float(text)
        found = self._readings(text)
        if len(set(found.values())) < 2:
            return next(iter(found.values()), plain)
        if self._mark:
            return found[self._mark]
        # Semicolons go with decimal commas, but a step is a whole number.
        mark = "," if self._delimiter == ";" and ("." in text) == is_step else "."
        self._guesses.setdefault(mark, text)
        return found[mark]

    def _readings(self, text: str) -> dict[str, float]:
        """Gives the number that the text is with each decimal mark that fits it."""
        is_foreign = self._delimiter and (self._delimiter != "," or "," in text)
        text, found = text.replace("\u2212", "-"), {}
        for mark in ".," if is_foreign else ".":
            if match := _FORMS[mark].fullmatch(text):
                found[mark] = float(text.replace(match[1] or "_", "").replace(mark, "."))
        return found

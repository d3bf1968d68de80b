"""Parses durations, sizes, seeds and stop rules. A ValueError gives the cause and the fix."""

import math
import re
from typing import Any

from cloudrl.core.stop_rule import COMPARISONS, STEP_NAMES, TIME, StopRule
from cloudrl.spec.values import plain_number

MOST_RUNS = 100_000
DEFAULT_STOP_WINDOW = 10

_AMOUNT = r"(\d+(?:_\d+)*\.?\d*|\.\d+)"
_SECONDS = {
    "ms": 0.001,
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
}
_MEBIBYTES = {"k": 2**-10, "m": 1, "g": 2**10, "t": 2**20}
# RLlib reports means over recent episodes, and counters.
_ALREADY_AVERAGED = re.compile(
    r"(ray/tune|env_runners|evaluation/env_runners|sampler_results)/.*"
    r"|episode_(reward|len)_(mean|max|min)|training_iteration|time_total_s"
)


def duration(value: Any, *, may_be_zero: bool = False) -> float:
    """Parses a duration into seconds, which is also what a bare number means."""
    text = str(value).strip().lower()
    parts = re.findall(rf"{_AMOUNT}\s*([a-z]+)", text)
    if re.fullmatch(_AMOUNT, text):
        seconds = float(text)
    elif clock := re.fullmatch(r"(\d+):([0-5]\d):([0-5]\d)", text):
        seconds = int(clock[1]) * 3600 + int(clock[2]) * 60 + int(clock[3])
    elif re.fullmatch(rf"({_AMOUNT}\s*[a-z]+\s*)+", text) and all(u in _SECONDS for _, u in parts):
        seconds = sum(float(amount) * _SECONDS[unit] for amount, unit in parts)
    else:
        raise ValueError(f"'{value}' is not a duration; write it like 90s, 30m, 1.5h or 1h30m")
    if not 0 < seconds < math.inf and not (may_be_zero and seconds == 0):
        raise ValueError(f"'{value}' is no time at all; give a duration above zero")
    return seconds


def size(value: Any) -> int:
    """Parses a size into MiB, the unit of a bare number. As in Docker, G, GB and GiB are alike."""
    match = re.fullmatch(rf"{_AMOUNT}\s*(?:([kmgt])i?b?)?", str(value).strip().lower())
    if not match:
        raise ValueError(f"'{value}' is not a size; write it like 512MiB or 2GiB")
    mebibytes = math.ceil(float(match[1]) * _MEBIBYTES[match[2] or "m"])
    if mebibytes < 4:
        raise ValueError(f"'{value}' is under 4 MiB; add a unit, as in 2GiB")
    return mebibytes


def seeds(value: Any) -> int | list[int]:
    """Parses a count of seeds, or the seeds themselves."""
    if isinstance(value, str):
        value = re.sub(r"(?<=\d)_(?=\d)", "", value)
    if isinstance(value, str | int) and re.fullmatch(r"\s*\d+\s*", str(value)):
        if int(value) == 0:
            raise ValueError("0 seeds is no run at all; for the seed 0 alone, write 0..0")
        return _within_limit(int(value))
    is_list = isinstance(value, list | tuple | range)
    chosen: list[int] = []
    for item in value if is_list else str(value).strip().removesuffix(",").split(","):
        match = re.fullmatch(r"\s*(\d+)\s*(?:\.\.\s*(\d+)\s*)?", str(item))
        if not match or int(match[2] or match[1]) < int(match[1]):
            raise ValueError(f"cannot read '{item}'; write a count (5), 3,7,11 or a range (10..19)")
        first, last = int(match[1]), int(match[2] or match[1])
        _within_limit(len(chosen) + last - first + 1)
        chosen.extend(range(first, last + 1))
    if not chosen:
        raise ValueError("the list is empty; name at least one seed")
    return list(dict.fromkeys(chosen))


def stop_rule(text: str, window: int | None = None) -> StopRule:
    match = re.fullmatch(rf"\s*([^<>=]*[^<>=\s])\s*({'|'.join(COMPARISONS)})\s*(\S+)\s*", text)
    metric, comparison, amount = match.groups() if match else ("", "", "")
    try:
        value = duration(amount) if metric == TIME else float(amount)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise ValueError(f"cannot read the rule '{text}'; write it like 'episodic_return >= 475'")
    if metric == TIME or metric in STEP_NAMES:
        window = 1
    elif window is None:
        window = 1 if _ALREADY_AVERAGED.fullmatch(metric) else DEFAULT_STOP_WINDOW
    return StopRule(metric, comparison, plain_number(float(value)), window)


def _within_limit(count: int) -> int:
    if count > MOST_RUNS:
        raise ValueError(f"{count:,} seeds is over the limit of {MOST_RUNS:,} runs a submission")
    return count

"""Puts facts about runs into plain text, for the terminal, the pages and the paper alike."""

import re
from collections.abc import Sequence

from cloudrl.spec.labels import title
from cloudrl.state.status import RunStatus

_CONTROL = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0a-\x1f\x7f-\x9f\ud800-\udfff]")


def without_codes(text: str) -> str:
    return _CONTROL.sub(lambda code: "" if len(code[0]) > 1 else " ", text)


def clock(seconds: float | None) -> str:
    if seconds is None:
        return ""
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60}h{minutes % 60:02}m"
    return f"{minutes}m{rest:02}s" if minutes else f"{rest}s"


def state_and_reason(runs: Sequence[RunStatus]) -> str:
    """Words the state and the reason that these runs share."""
    waited = max(run.waited or 0 for run in runs)
    state = runs[0].state.replace("_", " ") + (f" for {clock(waited)}" if waited else "")
    return f"{state}: {runs[0].reason}" if runs[0].reason else state


def warnings(runs: Sequence[RunStatus], keys: Sequence[str]) -> list[str]:
    """Returns each warning once, with the run or the number of runs that it is about."""
    about: dict[str, list[RunStatus]] = {}
    for run in runs:
        for warning in run.warnings:
            about.setdefault(warning, []).append(run)
    return [
        without_codes(f"{f'{len(rest) + 1} runs' if rest else title(first, keys)}: {warning}")
        for warning, (first, *rest) in about.items()
    ]

"""Puts facts about runs into plain text, for the terminal, the pages and the paper alike."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from cloudrl.core.group_by import group_by
from cloudrl.core.screen import ESCAPE
from cloudrl.spec.labels import title
from cloudrl.state.status import RunStatus

_CONTROL = re.compile(rf"{ESCAPE}|[\x00-\x08\x0a-\x1f\x7f-\x9f\ud800-\udfff]")
# Also an address or a run's id, as in a path.
_NUMBER = re.compile(r"(\b(?:0x)?[0-9a-f]{8,}\b|-?\d+(?:\.\d+)?(?:e[-+]?\d+)?)")

HEADINGS = {"peak_memory": "memory", "cpus": "cpus", "gpu": "gpu", "gpu_memory": "gpu memory"}

_FAR_MORE = 4  # times what the hungriest run used
_HEADROOM = 1.5
_LEAST_SECONDS = 30  # a shorter run is mostly its start
_LEAST_SPARE_MEMORY = 2048  # MiB
_IDLE_GPU = 10  # percent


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
    return ": ".join(filter(None, [state, why(runs[0])]))


def why(run: RunStatus) -> str:
    """Returns a run's reason, after its exception if one ended it."""
    cause, reason = run.cause or "", run.reason or ""
    is_told = cause in reason or cause.startswith(reason.partition(".")[0])
    return reason if is_told else f"{cause}; {reason}"


def by_cause(runs: Iterable[RunStatus]) -> dict[str, list[RunStatus]]:
    """Groups the runs that failed or timed out by their cause, the commonest first.

    Messages that differ only in their numbers are one cause, which has `…` where they differ.
    """
    groups = group_by((run for run in runs if run.cause), cause_key)
    commonest = sorted(groups.values(), key=len, reverse=True)
    return {_in_common([run.cause or "" for run in group]): group for group in commonest}


def cause_key(run: RunStatus) -> tuple[object, ...]:
    """Returns what is the same for all the runs of one of `by_cause`'s groups."""
    name, _, message = (run.cause or "").partition(": ")
    return name, *_NUMBER.split(message)[::2]


def _in_common(texts: list[str]) -> str:
    pieces = zip(*map(_NUMBER.split, texts), strict=True)
    return "".join(alike[0] if len(set(alike)) == 1 else "…" for alike in pieces)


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


def usage_cells(usage: Mapping[str, float]) -> dict[str, str]:
    """Formats a run's usage, by heading. What was not measured is empty."""
    formats = {"cpus": "{:.1f}".format, "gpu": "{:.0f}%".format}
    return {
        heading: formats.get(key, mebibytes)(usage[key]) if key in usage else ""
        for key, heading in HEADINGS.items()
    }


def mebibytes(size: float) -> str:
    return f"{size:.0f}MiB" if size < 1000 else f"{size / 1024:.1f}GiB"


def time_left(seconds: float | None) -> str:
    """Formats an estimate of the time left, rounded as coarsely as it is uncertain."""
    if seconds is None:
        return ""
    if seconds < 55:
        return f"~{max(5, 5 * math.ceil(seconds / 5))}s"
    if seconds < 90 * 60:
        return f"~{round(seconds / 60)}m"
    hours = seconds / 3600
    return f"~{hours:.1f}h" if hours < 10 else f"~{hours:.0f}h"


def oversized_requests(runs: Sequence[RunStatus]) -> list[str]:
    """Returns a note for each resource request that is far above what its runs used."""
    measured = (run for run in runs if run.usage and run.requested)
    alike = group_by(measured, lambda run: tuple(run.requested.items())).values()
    # Only a run that got to its end has shown all that it needs.
    return [note for group in alike if any(map(_is_whole, group)) for note in _notes(group)]


def _is_whole(run: RunStatus) -> bool:
    return run.state == "succeeded" and (run.seconds or 0) >= _LEAST_SECONDS


def _notes(runs: list[RunStatus]) -> Iterator[str]:
    asked = runs[0].requested
    most = {key: max(run.usage.get(key, -1) for run in runs) for key in HEADINGS}
    who = "1 run that asked" if len(runs) == 1 else f"{len(runs)} runs that asked"
    memory, peak = asked.get("memory", 0), most["peak_memory"]
    # A failure may have been for want of memory, taken too quickly to be measured.
    has_failure = any(run.state == "failed" for run in runs)
    if not has_failure and 0 < peak <= min(memory / _FAR_MORE, memory - _LEAST_SPARE_MEMORY):
        yield (
            f"{who} for {mebibytes(memory)} of memory used at most {mebibytes(peak)}. "
            f"`--memory {math.ceil(_HEADROOM * peak / 1024)}GiB` would let more go at once."
        )
    cpus = asked.get("cpus", 0)
    if cpus >= _FAR_MORE and 0 <= most["cpus"] <= cpus / _FAR_MORE + 0.1:
        yield (
            f"{who} for {cpus:g} CPUs used at most {most['cpus']:.1f} on average. "
            f"`--cpus {max(1, round(_HEADROOM * most['cpus']))}` would let more go at once."
        )
    if asked.get("gpus", 0) >= 1 and asked.get("nodes", 1) == 1 and 0 <= most["gpu"] <= _IDLE_GPU:
        held = f", with {mebibytes(most['gpu_memory'])}" if most["gpu_memory"] > 0 else ""
        yield (
            f"{who} for {asked['gpus']:g} GPU used at most {most['gpu']:.0f}% on average{held}. "
            "A fraction such as `--gpus 0.25` lets runs share one, if they fit its memory."
        )

"""Stores runs with random logs, of every shape that reading has to tell apart."""

import time
from dataclasses import asdict
from functools import partial
from itertools import pairwise

import numpy as np

from cloudrl.core.metrics.points import Counted, Point
from cloudrl.core.records import AttemptReport, Claim, Parent, Plan, Run, Settings
from cloudrl.core.store.layout import METRICS, ExperimentStore, new_submission_id
from cloudrl.core.store.manifest import RunFiles, StoredFile
from cloudrl.core.store.metrics import as_lines

LOG = "metrics.jsonl"
SHAPES = (
    *("plain", "episodes", "repeated steps", "rows", "short", "copies", "sparse reward"),
    *("gaps", "blanks", "diverged", "retried", "recovered", "started over", "overlapping and NaN"),
    *("two writers", "inner seeds", "out of order", "other tags", "continued"),
)


def curve(rng, shape, level, first=0):
    """Returns rows of a step, a value and a time."""
    size = int(rng.integers(5, 40) if shape == "short" else rng.choice([700, 700, 760, 1100]))
    apart = {"episodes": rng.integers(1, 60, size), "repeated steps": rng.integers(0, 2, size) * 20}
    steps = first + np.cumsum(apart.get(shape, np.full(size, 1 if shape == "rows" else 10)))
    noise = (np.random.default_rng(0) if shape == "copies" else rng).normal(size=size)
    values = level * np.minimum(np.arange(size) / 300, 1) + noise
    if shape == "sparse reward":
        values = (values > 3) * 1.0
    if shape in ("gaps", "overlapping and NaN"):
        for start in rng.choice([0, *rng.integers(0, size - 60, 3)], 2):
            values[start : start + rng.choice([1, 4, 55])] = rng.choice([np.nan, np.inf, 1e200])
    if shape == "blanks":
        values[np.arange(size) % 3 != 1 if rng.random() < 0.5 else rng.integers(size)] = np.nan
        steps[1:] -= np.isnan(values[:-1]) * 9
    if shape == "diverged":
        values[rng.choice([0, size // 2, size - 3]) :] = np.nan
    return np.column_stack([steps, values, 1000 + np.arange(size) + rng.uniform(0, 3, size)])


def lines(rng, rows, writer=LOG, tag="return", kind=Point, recovered_for=None):
    points = [kind(tag, int(step), value, at) for step, value, at in rows.tolist()]
    cuts = [0, *sorted(rng.integers(0, len(points), 12)), len(points)]
    return b"".join(as_lines(writer, points[a:b], recovered_for) for a, b in pairwise(cuts))


def attempts(rng, shape, level, first=0):
    """Returns what each attempt of a run stored."""
    rows = curve(rng, shape, level, first)
    cut, later = len(rows) * 2 // 3, [0, 0.5, 5000]
    if shape in ("retried", "overlapping and NaN"):
        return [lines(rng, rows[:cut]), lines(rng, rows[cut - rng.choice([0, 90]) :] + later)]
    if shape == "recovered":
        found = lines(rng, rows[cut - 30 : cut], recovered_for=1)
        return [
            lines(rng, rows[: cut - 30]) + b'{"metric":"re',
            found + lines(rng, rows[cut - 9 :]),
        ]
    if shape == "started over":
        return [lines(rng, rows[:cut]), lines(rng, rows + later)]
    if shape == "two writers":
        return [lines(rng, rows, f"train/{LOG}") + lines(rng, rows[::9] + later, f"eval/{LOG}")]
    if shape == "out of order":
        return [lines(rng, rows[[*range(50), 52, 51, 50, *range(53, len(rows))]])]
    if shape == "other tags":
        others = (lines(rng, rows[::2] + later, tag=tag) for tag in ("eval/return", 'lo"ss é'))
        return [next(others) + lines(rng, rows) + next(others)]
    if shape == "inner seeds":
        points = [
            point
            for step, value, at in rows[::4].tolist()
            for seed in (0, 1)
            for point in (
                Point("seed", int(step), seed, at),
                Point("return", int(step), value + rng.normal(), at),
            )
        ]
        return [as_lines(LOG, points)]
    return [lines(rng, rows, kind=Counted if shape == "rows" else Point)]


def store_run(records, run, stored):
    files = RunFiles(records, run)
    for attempt, data in enumerate(stored, 1):
        records.claim(run, attempt, Claim("plan", "job", 1, "host", 990 + 5000 * (attempt - 1)))
        records.backend.write(files.key(f"{attempt}/{METRICS}"), data)
        if not records.backend.local_path(""):
            files.commit(attempt, {METRICS: StoredFile([(f"{attempt}/{METRICS}", len(data))])})
    records.write_report(run, len(stored), AttemptReport("succeeded", 9, 9, {"return": 1}))
    return files, len(stored), partial(records.claimant, run)


def store_plan(records, runs, **settings):
    id_, queue = new_submission_id(), {"kind": "local", "name": "local"}
    settings = Settings(command=["python", "t.py"], **settings)
    records.close(id_, {})
    records.write_plan(Plan(id_, time.time(), queue, "host", None, settings, runs, [[0]]))


def store_study(store, shape, rng):
    """Stores two groups, most of whose runs have this shape. Yields what summarises each run."""
    store.prepare()
    records, earlier = (ExperimentStore(store, "project", name) for name in ("study", "earlier"))
    runs, parents = [], []
    for level, seed in np.ndindex(2, 6):
        described = f"{level}{seed}" * 8, seed, {"level": level}, ["python", "t.py"]
        own = shape if seed or rng.random() < 0.7 else rng.choice(SHAPES[:-5])
        parent = None
        if shape == "continued":
            parents.append(Run(*described))
            yield store_run(earlier, parents[-1], attempts(rng, "retried", 3))
            parent = asdict(Parent("earlier", parents[-1].id, 0, 2, step=6000))
        runs.append(Run(*described, parent=parent))
        stored = attempts(rng, own, 2 + 9 * level, first=6000 if parent else 0)
        yield store_run(records, runs[-1], stored)
    if parents:
        store_plan(earlier, parents)
    store_plan(records, runs, restore="earlier" if parents else None)

"""A summary only saves time: every number is the one that reading all the points gives."""

import os
import pickle
import shutil
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

import cloudrl
from cloudrl.analysis import series
from cloudrl.analysis.buckets import run_buckets
from cloudrl.analysis.curves import aggregate_curves
from cloudrl.analysis.study import Study
from cloudrl.core.records import Run
from cloudrl.core.store import metrics_summary, summarising
from cloudrl.core.store.layout import METRICS, METRICS_SUMMARY, ExperimentStore
from cloudrl.core.store.manifest import RunFiles
from cloudrl.core.store.metrics import MetricsParser
from cloudrl.core.store.metrics_summary import write_summary
from cloudrl.core.store.root import Damaged, Store
from cloudrl.spec.report_settings import ReportSettings
from cloudrl.state import spill
from cloudrl.state.points import RunPoints
from cloudrl.state.reader import StateReader
from tests.analysis.random_logs import SHAPES, lines, store_plan, store_run, store_study

SETTINGS = (
    *({"score": score} for score in ("final", "auc", "best", "at:5003", "steps-to:5")),
    {"last": 150, "x_axis": "time"},
)
RUN = Run("a" * 16, 1, {}, ["python", "t.py"])


@pytest.fixture(autouse=True)
def every_log_is_large(monkeypatch):
    monkeypatch.setattr(metrics_summary, "LARGE", 1)


@pytest.fixture
def records(tmp_path):
    store = Store(str(tmp_path / "store"))
    store.prepare()
    return ExperimentStore(store, "project", "study")


@pytest.fixture
def parsed(monkeypatch):
    """Collects the size of each line of points that is parsed."""
    sizes, parse = [], MetricsParser.parse

    def counting(self, attempt, line):
        sizes.append(len(line))
        return parse(self, attempt, line)

    monkeypatch.setattr(MetricsParser, "parse", counting)
    return sizes


def report(records, **settings):
    reader = StateReader(records, records.backend.local_path(""))
    return Study.read({reader: list(reader.read().values())}, ReportSettings(**settings)).report()


def facts(found):
    runs = [(r.score, r.left_out, r.extremes, r.last_step, *r.scored_span) for r in found.runs]
    return repr((found.groups, found.comparisons, found.warnings, found.stretches, runs))


def charts(files, attempts, claim_of):
    points = RunPoints(files, None, claim_of).update(attempts)
    views = ("steps", None), ("steps", (3000, 3400)), ("steps", (900, 6000)), ("time", (500, 560))
    return [run_buckets(points, "return", 60, *view) for view in (*views, ("time", None))]


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.long)])
@pytest.mark.parametrize("shape", SHAPES)
def test_reports_and_charts_are_the_same_with_summaries(records, monkeypatch, shape, seed):
    rng = np.random.default_rng([seed, SHAPES.index(shape)])
    runs = list(store_study(records.store, shape, rng))
    asked = SETTINGS if seed else [SETTINGS[0], rng.choice(SETTINGS[1:])]
    monkeypatch.setattr(series, "_INDEX_EVERY", 10**9)  # so all points are used, and from memory
    expected = [facts(report(records, **settings)) for settings in asked]
    drawn = [charts(*run) for run in runs[-2:]]

    monkeypatch.setattr(series, "_INDEX_EVERY", 16)
    monkeypatch.setattr(spill, "IN_MEMORY", 0)
    for run in runs[1:]:
        write_summary(*run)

    assert [facts(report(records, **settings)) for settings in asked] == expected
    for run, views in zip(runs[-2:], drawn, strict=True):
        for ours, theirs in zip(charts(*run), views, strict=True):
            np.testing.assert_allclose(ours[:2], theirs[:2], atol=1e-9)
            np.testing.assert_equal(ours[2:], theirs[2:])


def long_log(seed=0, level=0, size=20_000):
    rng = np.random.default_rng(seed)
    rows = np.column_stack([np.arange(size) * 10, level + rng.random(size), 1000 + np.arange(size)])
    rows[size // 4, 1], rows[size // 2 : size // 2 + 700, 1] = 99, np.nan
    return rows, b"".join(lines(rng, part) for part in np.array_split(rows, 8))


def test_a_chart_shows_spikes_and_gaps_unread_and_reads_only_what_is_zoomed_to(records, parsed):
    rows, data = long_log()
    files, *_ = run = store_run(records, RUN, [data])
    write_summary(*run)
    parsed.clear()
    points = RunPoints(files).update(1)

    whole = run_buckets(points, "return", 100)

    assert not parsed
    assert 50 <= len(whole.x) <= 103
    assert np.nanmax(whole.greatest) == 99
    assert whole.counts.sum() == np.isfinite(rows[:, 1]).sum()
    assert [100_000 < x < 107_000 for x in whole.x[whole.counts == 0]] == [True]

    zoomed = run_buckets(points, "return", 100, within=(49_800, 50_200))

    np.testing.assert_equal([zoomed.x, zoomed.mean], rows[4979:5022, :2].T)
    assert 0 < sum(parsed) < len(data) / 8
    in_the_gap = run_buckets(points, "return", 100, within=(102_000, 103_000))
    assert in_the_gap.counts.tolist() == [1, 0, 1]


def store_groups(records, seeds, size):
    runs = [
        replace(RUN, id=f"{level}{seed:015}", seed=seed, params={"level": level})
        for level, seed in np.ndindex(2, seeds)
    ]
    for run in runs:
        write_summary(*store_run(records, run, [long_log(run.seed, run.params["level"], size)[1]]))
    store_plan(records, runs)


def test_a_verdict_reads_only_the_points_that_it_needs(records, parsed):
    store_groups(records, 5, 3000)
    everything = sum(parsed)
    parsed.clear()
    assert report(records).wins
    assert not parsed
    assert report(records, score="at:5003").wins
    assert 0 < sum(parsed) < everything / 8


@pytest.mark.long
@pytest.mark.parametrize("score", ["final", "auc", "best", "at:5003", "steps-to:0.9"])
def test_memory_does_not_grow_with_the_points_of_all_runs(records, monkeypatch, score):
    monkeypatch.setattr(spill, "IN_MEMORY", 0)
    store_groups(records, seeds := 25, size := 10_000)
    monkeypatch.setattr(metrics_summary, "LARGE", 10**12)
    report(records, score=score, where={"seed": [0, 1]})  # which imports what it needs
    tracemalloc.start()
    try:
        assert len(report(records, score=score).scored) == 2 * seeds
        assert tracemalloc.get_traced_memory()[1] < 2 * seeds * size * 16 / 2
    finally:
        tracemalloc.stop()


def rewrite(path, change):
    modified = path.stat().st_mtime + 1
    path.write_bytes(change(path.read_bytes()))
    os.utime(path, (modified, modified))


MISFITS = {
    "more points": (METRICS, lambda data: data + data[-200_000:].partition(b"\n")[2]),
    "fewer points": (METRICS, lambda data: data[: len(data) // 2]),
    "other points of the same size": (METRICS, lambda data: data.replace(b"99.0", b"77.0")),
    "an empty summary": (METRICS_SUMMARY, lambda data: b""),
    "half a summary": (METRICS_SUMMARY, lambda data: data[: len(data) // 2]),
    "a changed summary": (METRICS_SUMMARY, lambda data: data.replace(b"99.0", b"77.0")),
}


@pytest.mark.parametrize(("name", "change"), MISFITS.values(), ids=MISFITS)
def test_a_summary_that_does_not_fit_is_passed_over(records, name, change):
    files, *_ = run = store_run(records, RUN, [long_log(size=6000)[1]])
    write_summary(*run)
    followed = RunPoints(files).update(1)
    assert followed.summarised("return")

    rewrite(files.backend.local_path(files.key(f"1/{name}")), change)

    assert RunPoints(files).update(1).summarised("return") is None
    version = followed.version
    if name == METRICS:
        assert followed.update(1).summarised("return") is None
        assert followed.version > version


def test_a_summary_outlasts_a_copy_but_not_another_attempt(records, tmp_path):
    rows, data = long_log(size=2000)
    write_summary(*store_run(records, RUN, [data]))
    shutil.copytree(tmp_path / "store", tmp_path / "copy", copy_function=shutil.copyfile)
    copied = ExperimentStore(Store(str(tmp_path / "copy")), "project", "study")
    files = RunFiles(copied, RUN)
    points = RunPoints(files).update(1)
    assert points.summarised("return")

    more = lines(np.random.default_rng(0), np.add(rows[:5], [20_000, 0, 9000]))
    files.backend.write(files.key(f"2/{METRICS}"), more)

    assert run_buckets(points.update(2), "return", 50).span == (0, 20_040)


@pytest.mark.parametrize("case", ["fewer points", "other points of the same size"])
def test_a_log_that_changes_under_its_summary_gives_an_error_and_no_number(records, case):
    files, *_ = run = store_run(records, RUN, [long_log(size=2000)[1]])
    write_summary(*run)
    points = RunPoints(files).update(1)
    rewrite(files.backend.local_path(files.key(f"1/{METRICS}")), MISFITS[case][1])
    with pytest.raises(Damaged, match="changed while it was read"):
        run_buckets(points, "return", 100, within=(5000, 5100))


def test_a_report_and_its_pickle_outlast_the_store(records, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runs = [
        replace(RUN, id=f"{task}{seed:015}", seed=seed, params={"env-id": f"Task-v{task}"})
        for task, seed in np.ndindex(2, 2)
    ]
    for run in runs:
        write_summary(*store_run(records, run, [long_log(run.seed, size=3000)[1]]))
    store_plan(records, runs)
    asked = {"store": tmp_path / "store", "project": "project", "x_axis": "time", "last": 100}
    kept, pickled = cloudrl.report("study", **asked), pickle.dumps(cloudrl.report("study", **asked))

    shutil.rmtree(tmp_path / "store")

    loaded = pickle.loads(pickled)
    np.testing.assert_equal(np.asarray(loaded.runs[0].points), long_log(size=3000)[0][:, :2].T)
    (ours,), (theirs,) = (aggregate_curves(each).curves for each in (kept, loaded))
    np.testing.assert_allclose(ours.mean, theirs.mean)


def test_summarising_holds_one_tag_at_a_time_and_none_that_is_too_long(records, monkeypatch):
    monkeypatch.setattr(metrics_summary, "_IN_MEMORY", 1)
    monkeypatch.setattr(summarising, "_MOST_POINTS", 10_000)
    monkeypatch.setattr("cloudrl.core.store.manifest._CHUNK", 2**12)
    sizes = {"longest": 30_000} | {f"tag{number}": 10_000 for number in range(5)}
    data = b"".join(
        long_log(size=size)[1].replace(b"return", tag.encode()) for tag, size in sizes.items()
    )
    files, *_ = run = store_run(records, RUN, [data])
    tracemalloc.start()
    try:
        write_summary(*run)
        assert tracemalloc.get_traced_memory()[1] < sum(sizes.values()) * 24 / 2
    finally:
        tracemalloc.stop()

    points = RunPoints(files).update(1)
    assert [tag for tag in sizes if not points.summarised(tag)] == ["longest"]
    assert run_buckets(points, "longest", 50).span == (0, 299_990)


def test_a_run_that_is_removed_meanwhile_is_left_no_summary(records, monkeypatch):
    files, *_ = run = store_run(records, RUN, [long_log(size=2000)[1]])
    folder = files.backend.local_path(files.key("1")).parent
    monkeypatch.setattr(metrics_summary, "summaries", lambda *_: shutil.rmtree(folder) or {})
    write_summary(*run)
    assert not folder.exists()

"""Which parameters mattered, in searches whose truth is known."""

import sys
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.importances import AXES, searched
from cloudrl.analysis.importances import importances
from cloudrl.analysis.search_axes import SearchAxis
from cloudrl.spec.search import Distribution
from cloudrl.spec.values import scalar
from cloudrl.state.tuning import Trial
from cloudrl.ui.search_text import what_mattered


def drawn(count, score):
    rng = np.random.default_rng(0)
    points = [dict(zip("abuv", rng.random(4), strict=True), c=n % 3) for n in range(count)]
    return [
        Trial(n, p, "finished", score(p) + rng.normal(0, 0.05), 1) for n, p in enumerate(points)
    ]


@pytest.mark.slow
@pytest.mark.parametrize("method", ["random", "bayes"])
def test_only_what_matters_is_named_in_a_pruned_search(method):
    trials = searched("one", method, 24, seed=200)
    turned = [
        replace(t, score=t.score and -t.score, likely_score=t.likely_score and -t.likely_score)
        for t in trials
    ]

    found = importances(AXES, trials, True)

    assert any(trial.state == "pruned" for trial in trials)
    assert (list(found.shares), found.unclear) == (["a"], ["b", "c", "u", "v"])
    assert importances(AXES, turned, False) == found
    assert not importances(AXES, searched("noise", method, 24, seed=200), True).shares


def test_the_larger_effect_comes_first():
    found = importances(AXES, drawn(60, lambda p: p["b"] + 0.3 * (p["c"] == 1)), True)

    assert list(found.shares) == ["b", "c"]
    assert what_mattered(found).endswith("No effect of a, u or v can be told from luck.")


def test_it_says_why_nothing_can_be_told(monkeypatch):
    def said(trials):
        return what_mattered(importances(AXES, trials, True))

    trials = drawn(20, lambda p: p["a"])
    unfinished = [replace(trial, state="unfinished", score=None) for trial in trials]

    assert "takes 15 ended trials, not 14" in said(trials[:14] + unfinished[14:])
    assert "no trial has a score" in said([replace(t, state="failed") for t in unfinished])
    assert "no parameter had an effect" in said([replace(trial, score=1) for trial in trials])
    monkeypatch.setitem(sys.modules, "optuna", None)
    assert "pip install optuna" in said(trials)


@pytest.mark.parametrize(
    ("kind", "ends", "values", "places"),
    [
        ("uniform", ("1", "101"), [1.001, 51], [0, 0.5]),
        ("loguniform", ("1", "4"), [2, 0], [0.5, 0]),  # a step may round a value down to 0
        ("lognormal", ("0", "1"), [1, 10, 100], [0, 0.5, 1]),
        ("choice", ("1e-3", "3.10"), ["3.10", 0.001], [1, 0]),
    ],
)
def test_an_axis_has_the_scale_that_was_declared(kind, ends, values, places):
    axis = SearchAxis.declared("x", Distribution(kind, list(map(scalar, ends))))

    assert axis.places(values) == pytest.approx(places, abs=1e-4)

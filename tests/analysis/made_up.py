"""Runs with curves that are made up, and reports on them."""

import numpy as np

from cloudrl.analysis.build import build_report
from cloudrl.analysis.grouping import Grouping
from cloudrl.analysis.scoring import ScoredRun
from cloudrl.analysis.series import Series
from cloudrl.analysis.traits import reported_traits
from cloudrl.core.records import Run, Settings
from cloudrl.spec.report_settings import ReportSettings
from cloudrl.state.status import RunStatus

STEPS = np.arange(1, 101) * 1000


def run(seed, steps, values, command="python t.py", **params):
    words = command.split() if isinstance(command, str) else command
    id_ = f"{seed} {command} {params}"
    status = RunStatus(id_, seed, params, words, "succeeded", 1, 0, None, "", 1, None, {}, [])
    own = reported_traits(Run(id_, seed, params, words), Settings(command=words))
    points = np.array(np.broadcast_arrays(steps, values), float).reshape(2, -1)
    return ScoredRun("e", status, Settings(), own, points=Series(points))


def group(steps, values, seeds=5, **params):
    return [run(seed, steps, np.add(values, seed / 100), **params) for seed in range(seeds)]


def reported(runs, references=None, **settings):
    return build_report(runs, "return", Grouping(ReportSettings(**settings)), references)


def winners(report):
    return [report.groups[c.winner].label for c in report.comparisons if c.winner is not None]


def from_table(table):
    return [
        run(seed, [1], score, env=task, algo=algo)
        for (task, algo, seed), score in np.ndenumerate(table)
    ]

import os

import pytest

from cloudrl.runner.checkpoints import Checkpoints
from cloudrl.runner.metrics import Point
from cloudrl.runner.workspace import Workspace

VALUES = [10, 20, 100, 30, 5, 1]


class Training:
    """A point a second, and the files that are saved on the way."""

    def __init__(self, home):
        self.workspace = Workspace(home)
        self.workspace.folder.mkdir()
        self.restart()

    def restart(self, listed=()):
        rule = {"glob": "*", "keep": 1, "metric": None, "mode": "max"}
        self.checkpoints = Checkpoints(rule, self.workspace, print)
        self.checkpoints.continue_from(listed)

    def log(self, step, value, at):
        self.checkpoints.see(Point("episodic_return", step, value, 1000 + at))

    def save(self, name, at):
        (self.workspace.folder / name).write_text("")
        os.utime(self.workspace.folder / name, (1000 + at,) * 2)
        self.checkpoints.update()

    def finish(self, **how):
        self.checkpoints.update(**how or {"final": True})
        return self.checkpoints.listed()[0]["path"], sorted(os.listdir(self.workspace.folder))


@pytest.fixture
def training(tmp_path):
    return Training(tmp_path)


def test_an_epoch_is_not_taken_for_a_step(training):
    for step in range(1, 121):
        training.log(step, VALUES[(step - 1) // 20], at=step)
        if step % 20 == 0:
            training.save(f"epoch_{step // 20}.pt", at=step + 0.1)

    assert training.finish() == ("epoch_3.pt", ["epoch_3.pt", "epoch_6.pt"])


def test_companions_go_together_and_a_late_flush_changes_nothing(training):
    for n in range(1, 7):
        training.save(f"model_{n}000_steps.zip", at=10 * n)
        training.save(f"model_vecnormalize_{n}000_steps.pkl", at=10 * n + 0.1)
    training.save("best_model.zip", at=11)
    for n, value in enumerate(VALUES, 1):
        training.log(n * 1000, value, at=10 * n + 1)

    best, kept = training.finish()

    assert (best, len(kept), "best_model.zip" in kept) == ("model_3000_steps.zip", 5, True)


def test_one_saved_just_before_a_crash_is_not_judged_by_an_older_point(training):
    training.log(100, 1, at=1)
    training.save("c_100", at=1)
    training.save("c_200", at=2)
    training.restart(training.checkpoints.listed())
    for n in (3, 4, 5):
        training.log(n * 100, 10 - n, at=n)
        training.save(f"c_{n}00", at=n)

    assert training.finish() == ("c_300", ["c_200", "c_300", "c_500"])


def test_a_half_written_one_is_never_the_best(training):
    for n in (1, 2):
        training.log(n, n, at=n)
        training.save(f"c_{n}", at=n)

    assert training.finish(torn={str(training.workspace.folder / "c_2")})[0] == "c_1"

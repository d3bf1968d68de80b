import itertools
import os

import pytest

from cloudrl.core.metrics.points import Point, Segment
from cloudrl.core.store.workspace import Workspace
from cloudrl.runner.checkpoints.files import SavedFiles
from cloudrl.runner.checkpoints.retention import Checkpoints
from cloudrl.runner.secrets import Secrets

RETURN = "episodic_return"
VALUES = [10, 20, 100, 30, 5, 1]


class Training:
    """A point a second, and the files that are saved on the way."""

    def __init__(self, home, **rule):
        self.workspace = Workspace(home)
        self.workspace.folder.mkdir(parents=True)
        self.rule = {"glob": "*", "keep": 1, "prune": True, "metric": RETURN, "mode": "max", **rule}
        self.notes = []
        self.journal, self.attempt, self.history = home / "saves.jsonl", 0, []
        self.journal.touch()
        self.restart()

    def restart(self, listed=()):
        self.attempt += 1
        files = SavedFiles(self.workspace, self.rule["glob"], self.journal, Secrets([]))
        self.checkpoints = Checkpoints(self.rule, files, self.notes.append)
        saves = self.journal.read_bytes().splitlines()
        self.checkpoints.continue_from(self.attempt, saves, listed, self.history)

    def log(self, step, value, at, writer="metrics.jsonl", metric=RETURN):
        point = Point(metric, step, value, 1000 + at)
        self.history.append(Segment(self.attempt, writer, [point]))
        self.checkpoints.points.add(writer, [point])

    def save(self, *names, at, update=True):
        for name in names:
            path = self.workspace.folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text("")
            os.utime(path, (1000 + at,) * 2)
        if update:
            self.checkpoints.update()

    def files(self):
        return set(self.workspace.outputs())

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


def test_a_half_written_one_stays_unscored_in_the_next_attempt(training):
    for n in (1, 2):
        training.log(n, n, at=n)
        training.save(f"step_{n}", at=n)
    training.finish(torn={str(training.workspace.folder / "step_2")})

    training.restart(training.checkpoints.listed())

    assert training.finish()[0] == "step_1"


def train(training, name="model_{}00.pt", values=VALUES, first=1, **where):
    for n, value in enumerate(values, first):
        training.log(n * 100, value, at=n, **where)
        training.save(name.format(n), at=n + 0.1)


def test_each_deletion_is_logged_with_its_score(training):
    train(training, values=[7, 9, 8])
    training.finish()

    assert training.notes == [
        "deleting the checkpoint model_100.pt (episodic_return 7, not among the best 1)"
    ]


def test_each_series_under_a_glob_keeps_its_own(training):
    train(training, "pretrain_{}00.pt", [1, 3, 2, 1])
    train(training, "tuned_{}00.pt", [10, 30, 20, 10], first=5)

    assert training.finish() == (
        "tuned_600.pt",
        ["pretrain_200.pt", "pretrain_400.pt", "tuned_600.pt", "tuned_800.pt"],
    )


def test_a_companion_that_is_saved_less_often_keeps_its_latest(training):
    for n, value in enumerate(VALUES, 1):
        training.log(n * 100, value, at=n)
        training.save(f"model_{n}00.pt", *[f"buffer_{n}00.pkl"][: n in (2, 4)], at=n)

    assert training.finish()[1] == ["buffer_400.pkl", "model_300.pt", "model_600.pt"]


def test_one_that_a_link_leads_to_is_kept(training):
    (training.workspace.folder / "chosen").symlink_to("model_100.pt")
    train(training)

    assert training.finish()[1] == ["chosen", "model_100.pt", "model_300.pt", "model_600.pt"]


@pytest.mark.parametrize("steps", [range(1, 6), range(1, 41), range(100, 600, 100)])
def test_an_ensemble_is_no_series(training, steps):
    for n, step in enumerate(steps):
        training.log(step, -step, at=n)
        training.checkpoints.update()
    training.save(*(f"model_{n}.pt" for n in range(5)), at=50)

    assert len(training.finish()[1]) == 5
    assert len(training.checkpoints.listed()[0]["companions"]) == 4


def test_one_with_no_point_of_its_own_is_kept(training):
    for n in range(1, 7):
        if n % 2 == 0:
            training.log(n * 100, VALUES[n - 1], at=n)
        training.save(f"model_{n}00.pt", at=n)

    best, kept = training.finish()

    assert (best, training.notes[-1].count("checkpoints.metric")) == ("model_400.pt", 1)
    assert kept == [f"model_{n}00.pt" for n in (1, 3, 4, 5, 6)]


@pytest.mark.parametrize(
    ("metric", "best", "count"),
    [(None, 6, 6), ("return", 6, 6), ("eval/return", 3, 2), ("train/return", 6, 1)],
)
@pytest.mark.parametrize("form", [("{}/tfevents.1", "return"), ("tfevents.1", "{}/return")])
def test_two_curves_delete_nothing_until_one_is_named(tmp_path, form, metric, best, count):
    training = Training(tmp_path, metric=metric, prune=bool(metric))
    for n, value in enumerate(VALUES, 1):
        for kind, logged in (("train", n), ("eval", value)):
            training.log(n * 100, logged, n, *(each.format(kind) for each in form))
        training.save(f"model_{n}00.pt", at=n)

    found, kept = training.finish()

    assert (found, len(kept)) == (f"model_{best}00.pt", count)
    assert ("`checkpoints.metric`" in training.notes[0]) == (count == 6)


def test_files_that_continue_or_repeat_each_other_are_one_curve(training):
    for n, value in enumerate(VALUES, 1):
        training.log(n * 100, value + 1e-6, n, f"PPO_{1 + n // 4}/events.out.tfevents.1")
        training.log(n * 100, value, n + 0.3, "progress.csv")
        training.save(f"model_{n}00.pt", at=n)

    assert training.finish() == ("model_300.pt", ["model_300.pt", "model_600.pt"])


@pytest.mark.parametrize("stride", [2, 100])
def test_a_copy_that_counts_rows_changes_no_score(tmp_path, stride):
    training = Training(tmp_path, keep=6)
    for n, value in enumerate(VALUES, 1):
        training.log(n * stride, value, n, "events.out.tfevents.1")
        training.log(n, value, n + 0.3, "progress.csv")
        training.save(f"step_{n * stride}.pt", at=n)
    training.finish()

    assert [each["score"] for each in training.checkpoints.listed()] == sorted(VALUES)[::-1]


def test_two_formats_that_only_start_alike_delete_nothing(training):
    for n, value in enumerate(VALUES, 1):
        training.log(n * 100, value, n, "events.out.tfevents.1")
        training.log(n * 100, 10 * n, n + 0.3, "progress.csv")
        training.save(f"model_{n}00.pt", at=n)

    assert len(training.finish()[1]) == 6


def test_none_goes_for_its_age(training):
    for n in range(1, 7):
        training.save(f"step_{n}00.pt", at=n)

    assert len(training.finish()[1]) == 6


@pytest.mark.parametrize(("metric", "best"), [(RETURN, 3), ("val_loss", 6)])
def test_the_defaults_in_a_released_plan_delete_nothing_and_rank_no_loss(tmp_path, metric, best):
    training = Training(tmp_path)
    training.rule = {"glob": "*", "keep": 3, "metric": metric, "mode": "max"}
    training.restart()
    train(training, metric=metric)

    found, kept = training.finish()

    assert (found, len(kept)) == (f"model_{best}00.pt", 6)


def test_scores_by_an_earlier_metric_decide_nothing(tmp_path):
    training = Training(tmp_path, metric=None, prune=False)
    for n, value in enumerate(VALUES, 1):
        training.log(n * 100, value, at=n)
        training.log(n * 100, abs(n - 3), at=n, metric="val_loss")
        training.save(f"model_{n}00.pt", at=n + 0.1)
    training.finish()

    training.rule |= {"metric": "val_loss", "mode": "min", "prune": True}
    training.restart(training.checkpoints.listed())

    assert training.finish() == ("model_300.pt", ["model_300.pt", "model_600.pt"])


def test_recovered_points_score_what_a_killed_runner_left(training):
    for n in range(1, 6):
        training.save(f"model_{n}.pt", at=n + 0.1, update=False)
        training.log(n, VALUES[n - 1], at=5)  # rows with no time have that of their file
    training.restart()
    for n in (6, 7, 8):
        training.log(n, n, at=n)
        training.save(f"model_{n}.pt", at=n + 0.1)

    assert training.finish() == ("model_3.pt", ["model_3.pt", "model_5.pt", "model_8.pt"])


def test_a_score_is_not_passed_to_a_file_that_was_saved_again(training):
    train(training, values=[1, 9, 2])
    listed = training.checkpoints.listed()
    training.save("model_300.pt", at=50, update=False)
    training.history.clear()

    training.restart(listed)

    assert [each["score"] for each in training.checkpoints.listed()] == [9, None]


def test_seeds_that_could_be_steps_are_kept(training):
    training.save(*(f"model_{seed}.pt" for seed in (42, 123, 456, 789)), at=1, update=False)
    for step in range(1000):
        training.log(step, step, at=1.2)

    assert len(training.finish()[1]) == 4


def test_earlier_points_that_are_two_curves_delete_nothing(training):
    for n, value in enumerate(VALUES, 1):
        training.save(f"step_{n}.pt", at=n + 0.1, update=False)
        training.log(n, value, at=n)
        training.log(n, 50 * n, at=n, writer="other/metrics.jsonl")

    training.restart()

    assert len(training.finish()[1]) == 6


def test_those_of_an_attempt_with_no_journal_keep_their_listed_scores(training):
    train(training, values=[1, 9, 2, 3])
    listed = [{"path": "model_200.pt", "step": 200, "score": 9}]
    training.journal.write_text("")

    training.restart(listed)

    assert training.finish() == ("model_200.pt", [f"model_{n}00.pt" for n in (2, 3, 4)])
    assert [each["score"] for each in training.checkpoints.listed()] == [9, None, None]


REWARDS = dict(enumerate([23, 1, 6, 40, 14, 8, 41, 29, 7, 32, 34, 35], 1))


def train_until_killed(training, clock, began, moments, scan_every):
    """Runs for that many moments, and returns the step from which the next attempt resumes."""
    actions = itertools.product(range(began + 1, 13), ("log", "save", "scan", "commit"))
    for step, action in itertools.islice([*actions, (12, "prune")], moments):
        if action == "log":
            training.log(step, REWARDS[step], at=next(clock))
        elif action == "save":
            training.save(f"model_{step}.pt", at=next(clock), update=False)
        elif action == "commit":
            began = step if step % 3 == 0 else began
        elif action == "prune" or step % scan_every == 0:
            training.checkpoints.update(final=action == "prune")
    return began


@pytest.mark.parametrize("scan_every", [1, 5])
@pytest.mark.parametrize("second_kill", [0, 2, 7, 99])
@pytest.mark.slow
def test_a_kill_at_any_moment_changes_no_score(tmp_path, scan_every, second_kill):
    for first_kill in range(50):
        training, clock, began = Training(tmp_path / str(first_kill), keep=3), itertools.count(), 0
        for moments in (first_kill, second_kill):
            began = train_until_killed(training, clock, began, moments, scan_every)
            training.restart()
        train_until_killed(training, clock, began, None, scan_every)

        scores = {each["path"]: each["score"] for each in training.checkpoints.listed()}
        assert list(scores)[:3] == ["model_7.pt", "model_4.pt", "model_12.pt"], first_kill
        assert scores.items() <= {f"model_{n}.pt": r for n, r in REWARDS.items()}.items()


def test_points_that_an_attempt_recovered_before_it_died_score_the_one_before(training):
    train(training, values=[1, 2])
    training.save("model_300.pt", at=3.1)
    training.save("model_400.pt", at=4.1, update=False)
    training.attempt += 1
    training.log(300, 9, at=4)
    training.log(400, 3, at=4)

    training.restart()

    assert [each["score"] for each in training.checkpoints.listed()][:2] == [9, 3]


def test_saves_during_a_reading_may_have_their_points_in_the_next(training):
    for step in range(1, 7):
        training.save(f"model_{step}.pt", at=step / 100, update=False)
    # The first reading found three rows, and was held up before it noted the time.
    for steps, began, noted in (([1, 2, 3], 0.035, 0.07), ([4, 5, 6], 0.5, 0.5)):
        points = [Point(RETURN, step, VALUES[step - 1], 1000 + noted) for step in steps]
        training.checkpoints.points.add("metrics.jsonl", points, 1000 + began)
        training.checkpoints.update()

    assert training.finish()[0] == "model_3.pt"

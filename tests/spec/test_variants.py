import re

import pytest

from cloudrl.compute.queues.registry import full_spec
from cloudrl.core.errors import Refused
from cloudrl.spec.assignments import split_values
from cloudrl.spec.expand import expand
from cloudrl.spec.load import load_experiment
from cloudrl.spec.project import Project
from cloudrl.spec.selectors import select

STUDY = """
variants:
  PPO: {command: python ppo.py}
  PPO, no clipping: {command: python ppo.py, params: {clip: 1e3}}
  DQN: {command: python dqn.py, grid: {starts: [5, 50]}, seed-flag: rng}
grid: {env: [A, B]}
overrides:
  - {when: {env: B}, params: {steps: 2e5}}
  - {when: {env: [A, B], variant: DQN, starts: 50}, params: {steps: 7}}
"""


@pytest.fixture
def runs(tmp_path):
    def runs(text=STUDY, **flags):
        (tmp_path / "cloudrl.yaml").write_text(text)
        return expand(
            load_experiment(full_spec(), Project(tmp_path), tmp_path / "cloudrl.yaml", flags)
        )

    return runs


def lines(runs):
    return [" ".join(run.argv()[1:]) for run in runs]


def test_each_variant_runs_the_grid_with_its_overrides(runs):
    assert lines(runs()) == [
        "ppo.py --env A --seed 1",
        "ppo.py --env B --steps 2e5 --seed 1",
        "ppo.py --clip 1e3 --env A --seed 1",
        "ppo.py --clip 1e3 --env B --steps 2e5 --seed 1",
        "dqn.py --env A --starts 5 --rng 1",
        "dqn.py --env A --starts 50 --steps 7 --rng 1",
        "dqn.py --env B --starts 5 --steps 2e5 --rng 1",
        "dqn.py --env B --starts 50 --steps 7 --rng 1",
    ]


def test_neither_a_name_nor_an_override_is_part_of_an_id(runs):
    (plain,) = runs("command: python ppo.py\nparams: {env: B, steps: 200000}")

    assert plain.id == runs()[1].id == runs(STUDY.replace("PPO:", "Ours:"))[1].id


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("variant=PPO", 2),
        ("DQN", 4),
        ("variant=PPO, no clipping", 2),
        ("env=A,variant=PPO, no clipping,seed=1", 1),
    ],
)
def test_a_name_selects(runs, name, count):
    assert len(select(runs(), [name])) == count


def test_flags_beat_variants_and_overrides(runs):
    fixed = runs(params={"variant": "DQN", "steps": 1, "starts": 9}, grid={"env": ["B"]})

    assert lines(fixed) == ["dqn.py --steps 1 --starts 9 --env B --rng 1"]
    assert lines(runs(command="python other.py")) == [
        "other.py --env A --seed 1",
        "other.py --env B --steps 2e5 --seed 1",
    ]


@pytest.mark.parametrize("flags", [{"params": {"lr": 3}}, {"grid": {"lr": [3]}}])
def test_a_flag_that_fixes_a_random_axis_beats_the_file(runs, flags):
    text = "command: python t.py\ngrid: {lr: {uniform: [0, 1]}}\nsamples: 8"

    assert lines(runs(text, **flags)) == ["t.py --lr 3 --seed 1"]


def test_only_variants_with_a_random_axis_are_sampled(runs):
    text = "command: t\nsamples: 3\nvariants: {default: , tuned: {grid: {lr: {uniform: [0, 1]}}}}"

    assert [run.variant for run in runs(text)] == ["default", *["tuned"] * 3]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (", params: {clip: 1e3}", "", "'PPO' and 'PPO, no clipping' would both run"),
        ("variant: DQN", "variant: DQM", "Did you mean 'DQN'"),
        ("when: {env: B}", "when: {envs: B}", "'envs', which is no parameter. Did you mean 'env'"),
        ("params: {clip", "param: {clip", "line 4: unknown key 'param'. Did you mean 'params'"),
        ("{when: {env: B}, ", "{", "line 8: overrides: `when` is missing"),
        ("PPO: {command: python ppo.py}", "PPO: python ppo.py", "'PPO' has no command"),
        ("grid: {env: [A, B]}", "report: {smooth: 3}", "line 6: report.smooth: should be less"),
    ],
)
def test_mistakes_are_named(runs, old, new, words):
    with pytest.raises(Refused, match=re.escape(words)):
        runs(STUDY.replace(old, new))


def test_an_override_that_fits_no_run_is_named(runs, caplog):
    runs(STUDY.replace("env: B}", "env: b}"))

    assert "env=b fits none" in caplog.text


def test_set_picks_variants_whose_names_hold_commas(runs):
    picked = runs(grid={"variant": split_values("PPO, no clipping,DQN")})

    assert {run.variant for run in picked} == {"PPO, no clipping", "DQN"}


def test_a_name_among_no_runs_is_refused():
    with pytest.raises(Refused, match="none yet"):
        select([], ["seed=1"])

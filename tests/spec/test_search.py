import numpy as np
import pytest

from cloudrl.compute.queues.registry import full_spec
from cloudrl.core.errors import Refused
from cloudrl.spec.assignments import split_values
from cloudrl.spec.expand import expand
from cloudrl.spec.load import load_experiment
from cloudrl.spec.project import Project
from cloudrl.spec.stored import from_data, to_data

GRID = {
    "lr": {"loguniform": [1e-5, 1e-1]},
    "clip": "uniform(0.1,0.3)",
    "act": {"choice": ["a", "b"]},
}


@pytest.fixture
def runs(tmp_path):
    return lambda **keys: expand(
        load_experiment(full_spec(), Project(tmp_path), None, {"command": "x", **keys})
    )


def test_samples_are_shared_by_seeds_and_more_keep_the_first(runs):
    four, six = (runs(grid=GRID, samples=count, seeds=3) for count in (4, 6))

    assert (len(four), len({str(run.params) for run in four})) == (12, 4)
    assert six[:12] == four


def test_draws_follow_their_distributions(runs):
    params = [run.params for run in runs(grid=GRID, samples=2000)]

    def quartiles(values):
        return np.percentile(values, [0, 25, 50, 75, 100])

    assert quartiles([np.log10(p["lr"]) for p in params]) == pytest.approx(
        [-5, -4, -3, -2, -1], abs=0.15
    )
    assert quartiles([p["clip"] for p in params]) == pytest.approx(
        [0.1, 0.15, 0.2, 0.25, 0.3], abs=0.01
    )


def test_choices_are_not_repeated(runs, caplog):
    drawn = runs(grid={"n": "choice(1,2,3)"}, samples=5)

    assert sorted(run.params["n"] for run in drawn) == [1, 2, 3]
    assert "only 3" in caplog.text


@pytest.mark.parametrize("axis", ["uniform(2,1)", "loguniform(0,1)", {"normal": [0, 1]}, [1, 2]])
def test_what_cannot_be_drawn_from(runs, axis):
    with pytest.raises(Refused):
        runs(grid={"lr": axis}, samples=2)


@pytest.mark.parametrize(
    "text",
    [
        "log_uniform(1e-5,1e-2)",
        "LogUniform(1e-5,1e-2)",
        "loguniform(1e-5,1e-2",
        "tune.loguniform (1e-5, 1e-2)",
        "loguniform[1e-5,1e-2]",
        "randint(1,4)",
        "0.1,uniform(0,1)",
    ],
)
def test_a_misspelt_distribution_is_refused(load, text):
    with pytest.raises(Refused, match=r"--set: .* is no distribution"):
        load(grid={"lr": split_values(text)})


@pytest.mark.parametrize(
    "axis", ['"log_uniform(1,2)"', "[loguniform(1, 2)]", "[{loguniform: [1, 2]}]"]
)
def test_so_it_is_in_a_file(load, axis):
    with pytest.raises(Refused, match=r"line 2: .* is no distribution"):
        load(f"grid: {{lr: {axis}}}")


@pytest.mark.parametrize(
    "text", ['"normal(0,1)"', "LeakyReLU(0.1)", "zeros,uniform(0,1)", "dict(net_arch=[64,64])"]
)
def test_text_that_is_meant_is_passed(load, text):
    values = split_values(text)

    assert load(grid={"init": values}).grid["init"] == values


def test_a_stored_search_opens_whatever_text_it_has(load):
    asked = load().model_copy(update={"grid": {"lr": split_values("log_uniform(1,2)")}})

    assert from_data(to_data(asked)).grid == asked.grid

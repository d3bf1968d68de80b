import io
from dataclasses import replace

import pytest
from rich.console import Console

from cloudrl.spec.labels import varying
from cloudrl.spec.selectors import select
from cloudrl.state.status import RunStatus
from cloudrl.ui.terminal.tables import explanations, runs_table

RUN = RunStatus("0" * 16, 1, {}, [], "running", 1, None, None, "", 75, 4096, {}, [])


def drawn(renderable, width=80):
    console = Console(file=io.StringIO(), width=width)
    console.print(renderable)
    return console.file.getvalue()


def test_the_return_comes_first_and_the_table_fits_80_columns():
    metrics = {"charts/learning_rate": 1e-4, "losses/value_loss": 3, "charts/episodic_return": 475}
    runs = [replace(RUN, params={"env-id": "CartPole-v1"}, metrics=metrics)]

    header, row = drawn(runs_table(runs, ["env-id"], 80)).splitlines()

    assert header.split()[-3:] == ["time", "step", "charts/episodic_return"]
    assert row.split() == ["00000000", "CartPole-v1", "1", "running", "1m15s", "4096", "475"]


def test_users_text_is_neither_markup_nor_control_codes():
    run = replace(RUN, state="failed", params={"[b]": "[/red]"}, last_lines=["\x1b[2Jx\x07[/]"])

    text = drawn(runs_table([run], ["[b]"], 80)) + drawn(explanations([run], ["[b]"]))

    assert "[b]=[/red],seed=1 failed\n    x [/]" in text
    assert "\x1b" not in text


def test_runs_that_are_not_listed_are_counted():
    cancelled, failed = (
        replace(RUN, state=state, reason="why") for state in ("cancelled", "failed")
    )

    text = drawn(explanations([cancelled, failed], [], [cancelled] * 70 + [failed] * 9))

    assert "71 runs cancelled: why" in text
    assert "9 of the runs not shown failed: why" in text


def test_runs_are_named_by_the_values_that_set_them_apart():
    runs = [
        replace(RUN, id=f"{lr}{seed}", seed=seed, params={"lr": lr, "same": 1})
        for lr in (0.001, 0.5)
        for seed in (1, 2)
    ]

    assert varying(runs) == ["lr"]
    assert select(runs, ["lr=1e-3,seed=2"]) == [runs[1]]
    assert select(runs, ["seed=1", "0.52"]) == [runs[0], runs[2], runs[3]]


@pytest.mark.slow
def test_a_wide_sweep_still_shows_the_return():
    params = {"env-id": "CartPole-v1", "learning-rate": 0.00025, "num-minibatches": 4, "gamma": 0.9}
    runs = [replace(RUN, params=params, metrics={"charts/episodic_return": 475})]

    *_, row = drawn(runs_table(runs, list(params), 80)).splitlines()

    assert row.split()[1:5] == ["CartPole-v1", "0.00025", "4", "0.9"]
    assert row.split()[-1] == "475"

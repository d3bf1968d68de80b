"""Numbers that are typed differently, such as 3.1 and 3.10, make different runs."""

import json
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cloudrl.control.policies.search.history import Key
from cloudrl.control.policies.search.space import Space
from cloudrl.core.errors import Refused
from cloudrl.core.records import Plan, Settings
from cloudrl.spec.assignments import one_value, split_values
from cloudrl.spec.expand import expand
from cloudrl.spec.experiment import Experiment
from cloudrl.spec.labels import label, varying
from cloudrl.spec.selectors import select
from cloudrl.spec.stored_params import with_typed_params
from cloudrl.spec.values import as_numbers, from_python

DIFFERENT = [
    "3.1,3.10",
    "0.10,0.1",
    "7,007",
    "1,1.0",
    "1_10,11_0",
    "[3.1,2],[3.10,2]",
    "0.12345678901234567891,0.12345678901234567892",
    "0e11111111111111111111,0e22222222222222222222",
]


def experiment(values, **keys):
    return Experiment(**{"project": "p", "command": "train", "grid": {"v": values}, **keys})


@pytest.mark.parametrize("texts", DIFFERENT)
def test_each_has_its_own_id_label_and_selector(texts):
    values = split_values(texts)

    runs = expand(experiment(values))

    assert len({run.id for run in runs}) == len({run.configuration for run in runs}) == 2
    for run, value in zip(runs, values, strict=True):
        assert label(run, varying(runs)) == f"v={value.text},seed=1"
        assert select(runs, [f"v={value.text}"]) == [run]


@pytest.mark.parametrize("texts", ["1e-3,0.001,1.0e-3,10e-4", "1e6,1_000_000,1000000", ".5,0.5"])
def test_a_notation_makes_no_other_run(texts):
    assert len(expand(experiment(split_values(texts)))) == 1


def test_json_keeps_no_zeros_so_the_label_has_none():
    (run,) = expand(experiment(split_values("3.10,3.1"), command="train {params-json}"))

    assert json.loads(run.argv()[1])["v"] == run.params["v"] == 3.1


def test_a_selector_may_leave_out_a_point_but_no_other_zero():
    runs = expand(experiment(split_values("1.0,3.10")))

    assert select(runs, ["v=1"]) == runs[:1]
    with pytest.raises(Refused, match="No run matches"):
        select(runs, ["v=3.1"])


@pytest.mark.parametrize(
    ("axis", "when", "fitting"),
    [
        ("3.1, 3.10", "3.10", [False, True]),
        ("3.1, 3.10", "3.1", [True, False]),
        ("1, 1.0", "1", [True, False]),
        ("0.0, 0.001", "[0, 1e-3]", [True, True]),
    ],
)
def test_an_override_fits_the_value_that_it_names(load, axis, when, fitting):
    text = f"grid: {{v: [{axis}]}}\noverrides: [{{when: {{v: {when}}}, params: {{x: 1}}}}]"

    assert ["x" in run.params for run in expand(load(text))] == fitting


def test_variants_samples_and_searches_tell_them_apart(load):
    variants = load("variants: {a: {params: {v: 3.1}}, b: {params: {v: 3.10}}}")
    drawn = experiment("choice(3.1,3.10)", samples=2)
    space = Space(drawn, [], is_sweep=False)
    searched = [space.run(Key(n, 0, 1), {"v": n}, None, False, "") for n in range(2)]

    for runs in (expand(variants), expand(drawn), searched):
        assert len({run.id for run in runs}) == 2
        assert {run.params["v"] for run in runs} == {3.1, "3.10"}
    assert space.meaning({"v": 0}) != space.meaning({"v": 1})


def read_back(asked, forget):
    runs = expand(asked)
    stored = [
        replace(run, params=forget(run.params), base_params=forget(run.base_params)) for run in runs
    ]
    settings = Settings(command=asked.command, flag_style=asked.flag_style)
    return runs, with_typed_params(Plan("id", 0, {}, "host", None, settings, stored, [])).runs


@settings(derandomize=True, deadline=None, max_examples=100)
@given(
    st.lists(
        st.sampled_from(
            [
                "1",
                "1.0",
                "01",
                "1.00",
                "-1.0",
                "1e0",
                "1.10",
                "v1",
                "false",
                "null",
                "[1.0, 1, 1.10]",
            ]
        ),
        min_size=3,
        max_size=3,
    ),
    st.sampled_from(["value", "argparse", "tyro", "hydra", "equals"]),
    st.sampled_from(["train --n 1", "train {seed} --b1={b1}_1 1", "train {params-json} 1"]),
)
def test_a_stored_command_says_how_its_numbers_were_typed(texts, style, command):
    params = dict(zip(["a", "b1", "c"], map(one_value, texts), strict=True))
    asked = Experiment(project="p", command=command, params=params, flag_style=style, seeds=2)

    runs, found = read_back(asked, as_numbers)

    assert [run.configuration for run in found] == [run.configuration for run in runs]


def test_so_do_other_runs_for_a_value_that_an_override_replaced(load):
    asked = load("""
        params: {ent: 0.0}
        grid: {env: [A, B]}
        overrides: [{when: {env: B}, params: {ent: 0.10}}]
    """)

    assert repr(read_back(asked, as_numbers)[1][1].base_params) == "{'ent': 0.0, 'env': 'B'}"


def test_hydra_gets_a_stored_value_back_as_the_number_or_the_text_that_it_was():
    asked = experiment(split_values('0.90,"3.10"'), flag_style="hydra")

    _, found = read_back(asked, lambda params: json.loads(json.dumps(params)))

    assert [from_python(run.params["v"]).content for run in found] == [0.9, "3.10"]

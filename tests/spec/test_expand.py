import hashlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cloudrl.core.errors import Refused
from cloudrl.spec.expand import expand
from cloudrl.spec.experiment import Experiment


def commands(experiment):
    return [run.argv("/out")[1:] for run in expand(experiment)]


def test_values_reach_the_script_as_typed(load):
    experiment = load("params: {a: 1e-5, b: 010, c: 1.10, d: no, e: null, f: '', g: 1_000}")

    (run,) = expand(experiment)

    assert " ".join(run.argv()) == "train --a 1e-5 --b 010 --c 1.10 --d no --f  --g 1_000 --seed 1"
    assert list(run.params.values()) == [1e-5, "010", "1.10", "no", None, "", 1000]


@pytest.mark.parametrize(
    ("style", "expected"),
    [
        ("value", "--on|True|--net.off|False|--sizes|[64, 1e3]|--opt|{eps: 1e-8}|--seed|1"),
        ("argparse", "--on|--sizes|64|1e3|--opt|{eps: 1e-8}|--seed|1"),
        ("tyro", "--on|--net.no-off|--sizes|64|1e3|--opt.eps|1e-8|--seed|1"),
        ("hf", "--on|True|--net.off|False|--sizes|[64, 1e3]|--opt|{eps: 1e-8}|--seed|1"),
        ("hydra", "on=true|net.off=false|sizes=[64,1e3]|opt.eps=1e-8|seed=1"),
    ],
)
def test_flag_styles(load, style, expected):
    text = "params: {on: true, net.off: false, sizes: [64, 1e3], opt: {eps: 1e-8}}"

    assert commands(load(text, flag_style=style)) == [expected.split("|")]


def test_hf_leaves_the_parsers_own_negations_bare(load):
    text = "params: {no_shuffle: true, no-pin: true, no_cuda: false, normalize: true}"

    (command,) = commands(load(text, flag_style="hf"))

    assert " ".join(command) == "--no_shuffle --no-pin --no_cuda False --normalize True --seed 1"


def test_placeholders_take_the_place_of_flags(load):
    experiment = load("""
        command: train {env} --dir={output}/{seed} {unknown} '{"a":{lr}}' {none}
        params: {env: "{seed}{output}", lr: 3e-4, none: null, other: 1}
    """)

    assert commands(experiment) == [
        ["{seed}{output}", "--dir=/out/1", "{unknown}", '{"a":3e-4}', "--other", "1"]
    ]


@pytest.mark.parametrize(
    ("flags", "seeds"),
    [
        ({}, [1]),
        ({"seeds": "3"}, [1, 2, 3]),
        ({"seeds": "3,7,11,3"}, [3, 7, 11]),
        ({"seeds": "10..12,0"}, [10, 11, 12, 0]),
        ({"seeds": [7]}, [7]),
        ({"seeds": 3, "seed_start": 0, "seed_step": 100}, [0, 100, 200]),
        ({"command": "train --seed 3"}, [3]),
        ({"command": "train --seed=3"}, [3]),
        ({"command": "train seed=3", "flag_style": "hydra"}, [3]),
    ],
)
def test_seeds(load, flags, seeds):
    runs = expand(load(**flags))

    assert [run.seed for run in runs] == seeds
    assert all(" ".join(run.argv()).count("seed") == 1 for run in runs)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({"command": "train --seed 3", "seeds": 2}, "{seed}"),
        ({"seeds": "1,2", "seed_step": 5}, "count of seeds"),
        ({"params": {"a": 1}, "grid": {"a": [2]}}, "both fixed and in the grid"),
        ({"grid": {key: range(100) for key in "abcdef"}}, "1,000,000,000,000 runs"),
        ({"params": {"a": "x" * 2**17}}, "Put it in a file"),
        ({"params": {"a": "\0"}}, "NUL"),
    ],
)
def test_refusals(load, flags, expected):
    with pytest.raises(Refused, match=expected):
        expand(load(**flags))


@settings(derandomize=True)
@given(st.text(st.characters(exclude_characters="\0")))
def test_any_text_is_one_argument(text):
    experiment = Experiment(project="p", command="train {a}", params={"a": text, "b": text})

    assert commands(experiment) == [[text, "--b", text, "--seed", "1"]]


class TestIdentity:
    @pytest.mark.parametrize(
        ("text", "hashed", "id_"),
        [
            (
                "command: python ppo.py",
                '{"command":["python","ppo.py"],"env":{},"flag_style":"value","inputs":{},'
                '"params":{},"sample":0,"seed":1,"stop":[]}',
                "c32ed60c2f634f95",
            ),
            (
                """
                command: train {output}
                params: {lr: 1e-5, steps: 1e3, name: é, sizes: [1.0, true]}
                seeds: [7]
                flag_style: tyro
                env: {A: 1}
                inputs: {data: ./data/}
                stop: [step>=1e6, return >= 475.5]
                """,
                '{"command":["train","{output}"],"env":{"A":"1"},"flag_style":"tyro",'
                '"inputs":{"data":"data"},"params":{"lr":1e-05,"name":"\\u00e9",'
                '"sizes":[1,true],"steps":1000},"sample":0,"seed":7,'
                '"stop":[["return",">=",475.5,10],["step",">=",1000000,1]]}',
                "a8b4081c0e399723",
            ),
        ],
    )
    def test_vectors(self, load, text, hashed, id_):
        assert expand(load(text))[0].id == hashlib.sha256(hashed.encode()).hexdigest()[:16] == id_

    def test_spelling_order_and_means_do_not_count(self, load):
        one = load("params: {a: 1e-3, b: 2}")
        other = load("grid: {b: [2e0, 2], a: [0.001]}", queue="gpu", cpus=4, timeout=9, image="i")

        assert [run.id for run in expand(other)] == [expand(one)[0].id]

    def test_all_else_does(self, load):
        variants = [
            {},
            {"command": "other"},
            {"params": {"a": 1}},
            {"params": {"a": "1"}},
            {"params": {"a": True}},
            {"flag_style": "tyro"},
            {"seeds": [2]},
            {"env": {"A": "b"}},
            {"inputs": {"data": "one"}},
            {"inputs": {"data": "two"}},
            {"stop": "a > 1"},
            {"stop": "a > 1", "stop_window": 3},
        ]

        assert len({expand(load(**flags))[0].id for flags in variants}) == len(variants)

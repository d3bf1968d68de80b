"""What real argument parsers make of the commands that runs get."""

import argparse
import dataclasses
import math

import click
import pytest
import tyro
from absl import flags
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import example, given, settings
from hypothesis import strategies as st
from ml_collections import ConfigDict, config_flags

from cloudrl.core.errors import Refused
from cloudrl.spec.assignments import one_value
from cloudrl.spec.expand import expand
from cloudrl.spec.experiment import Experiment
from cloudrl.spec.hydra import with_quoted_output

seeded = settings(derandomize=True, deadline=None, max_examples=150)


def arguments(style, params, command="train", **keys):
    experiment = Experiment(project="p", command=command, params=params, flag_style=style, **keys)
    (run,) = expand(experiment)
    return run.argv("/out")[1:]


def typed(**texts):
    return {key: one_value(text) for key, text in texts.items()}


def by_argparse(words):
    parser = argparse.ArgumentParser()
    parser.add_argument("-b", "--bonus", type=float)
    parser.add_argument("--extra")
    parser.add_argument("--clip", type=float, nargs=2)
    parser.add_argument("--seed", type=int)
    return vars(parser.parse_args(words))


def by_click(words):
    options = [
        click.Option(["-b", "--bonus"], type=float),
        click.Option(["--extra"]),
        click.Option(["--clip"], type=float, nargs=2),
        click.Option(["--seed"], type=int),
    ]
    return click.Command("train", params=options).make_context("train", words).params


def by_tyro(words):
    @dataclasses.dataclass
    class Arguments:
        bonus: float = 0
        extra: str = ""
        clip: tuple[float, float] = (0, 0)
        seed: int = 0

    return vars(tyro.cli(Arguments, args=words))


class TestValuesLikeFlags:
    @pytest.mark.parametrize("parse", [by_argparse, by_click, by_tyro])
    @pytest.mark.parametrize("style", ["value", "argparse", "tyro", "hf", "equals"])
    @pytest.mark.parametrize(
        ("bonus", "extra"), [("-1e-4", "-v"), ("-inf", "--bonus=1 2"), ("-1_000", "--help")]
    )
    def test_they_arrive(self, parse, style, bonus, extra):
        parsed = parse(arguments(style, typed(bonus=bonus, extra=extra)))

        assert (parsed["bonus"], parsed["extra"], parsed["seed"]) == (float(bonus), extra, 1)

    @pytest.mark.parametrize("parse", [by_argparse, by_click, by_tyro])
    @pytest.mark.parametrize("low", ["-1e-4", "-1.", "-2E3", "-inf"])
    def test_in_lists_and_placeholders(self, parse, low):
        in_list = arguments("argparse", typed(clip=f"[{low}, -1e-9]"))
        placed = arguments("value", typed(a=low, b="-1e-9"), "train --clip {a} {b}")

        assert list(parse(in_list)["clip"]) == list(parse(placed)["clip"]) == [float(low), -1e-9]

    @pytest.mark.parametrize("parse", [by_argparse, by_click])
    def test_after_a_short_flag(self, parse):
        assert parse(arguments("value", {"-b": -1e-7}))["bonus"] == -1e-7

    def test_a_placeholder_is_joined_only_to_its_own_flag(self):
        command = "train --extra {extra} --verbose {mode}"

        words = arguments("value", typed(extra="-v", mode="--fast"), command)

        assert words == ["--extra=-v", "--verbose", "--fast", "--seed", "1"]

    @pytest.mark.parametrize("text", ["-1", "-0.50", "-.5", "-", "1e-4", "a-b", ""])
    def test_other_values_keep_their_spelling(self, text):
        assert arguments("value", typed(k=text))[:2] == ["--k", text]
        assert arguments("argparse", {"k": [one_value(text)] * 2})[:3] == ["--k", text, text]

    def test_text_that_no_spelling_can_deliver_is_refused(self):
        assert arguments("argparse", typed(k="[-x]"))[0] == "--k=-x"
        with pytest.raises(Refused, match="'-x', in the list 'k'"):
            arguments("argparse", typed(k="[a, -x]"))


class TestEquals:
    def test_absl(self):
        values = flags.FlagValues()
        flags.DEFINE_bool("anneal", True, "", flag_values=values)
        flags.DEFINE_bool("render", False, "", flag_values=values)
        flags.DEFINE_float("bonus", 0, "", flag_values=values)
        flags.DEFINE_string("note", "x", "", flag_values=values)
        flags.DEFINE_list("tags", [], "", flag_values=values)
        flags.DEFINE_integer("seed", 0, "", flag_values=values)
        params = {"anneal": False, "render": True, "bonus": -1e-7, "note": "", "tags": ["a,b", "c"]}

        assert values(["train", *arguments("equals", params)]) == ["train"]
        assert values.flag_values_dict() == {**params, "seed": 1}

    def test_ml_collections(self):
        config = ConfigDict({"tanh": True, "sizes": (1,), "names": ("x",), "optim": {"lr": 1.0}})
        config.seed = 0
        params = {"tanh": False, "sizes": [64, 32], "names": ["a b"], "optim": {"lr": 3e-4}}
        words = ["train", *arguments("equals", {"config": params}, seed_flag="config.seed")]
        values = flags.FlagValues()
        config_flags.DEFINE_config_dict("config", config, flag_values=values, sys_argv=words)

        values(words)

        assert values.config.to_dict() == {
            **params,
            "sizes": (64, 32),
            "names": ("a b",),
            "seed": 1,
        }


def by_hydra(words):
    overrides = OverridesParser.create().parse_overrides(words)
    assert not any(each.is_sweep_override() for each in overrides)
    return {each.key_or_group: each.value() for each in overrides}


texts = st.one_of(
    st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), max_size=6),
    st.text("a1 \\'\"${}[](),:=.-\t", max_size=8),
    st.sampled_from(["null", "tRuE", "1e3", "-inf", "1_0", "${a.b}", "range(1,3)", "~"]),
)
scalars = st.none() | st.booleans() | st.integers() | st.floats(-1e30, 1e30) | texts
keys = st.from_regex(r"k[a-z:, ]{0,3}", fullmatch=True)


class TestHydra:
    @pytest.mark.slow
    @seeded
    @given(st.recursive(scalars, lambda v: st.lists(v) | st.dictionaries(keys, v), max_leaves=5))
    @example([{"k": None, "k, ": ["", "\\"]}])
    def test_any_value_arrives(self, value):
        value = [value] if isinstance(value, dict) else value  # which would be several overrides

        assert by_hydra(arguments("hydra", {"k": value})) == {"k": value, "seed": 1}

    @seeded
    @given(scalars)
    def test_any_value_arrives_through_a_placeholder(self, value):
        words = arguments("hydra", {"k": value}, "train +a={k} b=[{k},0] c={d:{k}}")

        assert by_hydra(words) == {"a": value, "b": [value, 0], "c": {"d": value}, "seed": 1}

    def test_a_placeholder_inside_other_text(self):
        words = arguments("hydra", {"k": "epoch=3,é"}, "train a=runs/{k}.pt b={output}/{k}")

        assert by_hydra(words) == {"a": "runs/epoch=3,é.pt", "b": "/out/epoch=3,é", "seed": 1}

    def test_a_mapping_sets_each_of_its_values(self):
        words = arguments("hydra", {"k": {"a": None, "b": {}}})

        assert words == ["k.a=null", "k.b={}", "seed=1"]

    @pytest.mark.parametrize(
        ("text", "meaning"),
        [
            *((text, text) for text in ("ALE/Pong-v5", "a b", "s3://b/k", "${oc.env:A,b}", "")),
            ("-1e-4", -1e-4),
            ("inf", math.inf),
            ("'a,b'", "a,b"),
            ("{a:1}", {"a": 1}),
            ("[${a},1]", ["${a}", 1]),
        ],
    )
    def test_what_hydra_can_read_stays_as_typed(self, text, meaning):
        word, _ = arguments("hydra", typed(k=text))

        assert (word, by_hydra([word])) == (f"k={text}", {"k": meaning})

    def test_an_output_folder_is_quoted_once(self):
        once = with_quoted_output(["train", ["dir=", "/logs"]])

        assert once == with_quoted_output(once) == ["train", ['dir="', '/logs"']]


class TestSeedFlag:
    @pytest.mark.parametrize(
        ("text", "expected"),
        [
            ("seed_flag: rng_seed", "--rng_seed 1"),
            ("seed_flag: --random-seed", "--random-seed 1"),
            ("seed_flag: -s", "-s 1"),
            ("seed_flag: +run.seed\nflag_style: hydra", "+run.seed=1"),
            ("seed_flag: rng\ncommand: train --rng 7", "--rng 7"),
            ("seed_flag: none\ncommand: train {seed}", "1"),
            *((f"seed_flag: {none}", "") for none in ("none", "None", "null", "false")),
        ],
    )
    def test_spellings(self, load, text, expected):
        (run,) = expand(load(text))

        assert " ".join(run.argv()[1:]) == expected

    def test_it_is_no_part_of_an_id(self, load):
        assert expand(load(seed_flag="rng"))[0].id == expand(load())[0].id

    @pytest.mark.parametrize(
        ("keys", "expected"),
        [
            ({"seed_flag": "a b"}, "--seed-flag: 'a b' cannot name a flag"),
            ({"seed_flag": "--rng", "params": {"rng": 3}}, "Use --seeds"),
            ({"seed_flag": "rng", "command": "train --rng=3", "seeds": 2}, "already has"),
        ],
    )
    def test_refusals(self, load, keys, expected):
        with pytest.raises(Refused, match=expected):
            expand(load(**keys))

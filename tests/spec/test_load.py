import re

import pytest

from cloudrl.core.errors import Refused
from cloudrl.spec import parsing
from cloudrl.spec.assignments import split_values
from cloudrl.spec.names import name_for

CLEAN = "command: train é\nparams:\n  lr: 1e-5\n  sizes: [64, 64]\nseeds: 2\n"


def test_flags_beat_the_file_key_by_key(load):
    experiment = load(
        """
        params: {a: 1, b: 2}
        grid: {c: [3, 4]}
        env: {A: file, B: file}
        resources: {cpus: 2, memory: 1G}
        seeds: 5
        seed-start: 0
        """,
        grid={"a": [7, 8]},
        params={"c": 9},
        env={"A": "flag"},
        cpus="4",
        seeds="3,4",
    )

    assert {key: value.text for key, value in experiment.params.items()} == {"b": "2", "c": "9"}
    assert list(experiment.grid) == ["a"]
    assert experiment.env == {"A": "flag", "B": "file"}
    assert (experiment.resources.cpus, experiment.resources.memory) == (4, 1024)
    assert (experiment.seeds, experiment.seed_start) == ([3, 4], None)


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n\r\n").encode(),
        b"---\n" + CLEAN.replace("  lr: 1e-5", "  <<: &base {lr: 1e-5}").encode(),
    ],
)
def test_a_file_means_the_same_however_it_was_saved(load, data):
    assert load(data) == load(CLEAN)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("seeds: 1\nseeds: 2", "line 3: 'seeds' is given twice"),
        ("params:\n\ta: 1", "line 3: not valid YAML"),
        ("resources:\n  cpus: 1\n  gpu: 1", "line 4: unknown key 'gpu'. Did you mean 'gpus'?"),
        ("memory: 2G", "belongs under `resources:`"),
        ("resources: {memory: 2}", "resources.memory: '2' is under 4 MiB"),
        ("resources: {gpus: 1.5}", "neither a share of one GPU"),
        ("retries: many", "line 2: retries: should be a valid integer, not 'many'"),
        ("timeout: 5 fortnights", "line 2: timeout: '5 fortnights' is not a duration"),
        ("seeds: 5..1", "cannot read '5..1'"),
        ("seeds: 1..99999999999", "over the limit"),
        ("name: ../up", "cannot be a name"),
        ("inputs: {../up: data}", "inside the run's folder"),
        ("grid: {lr: []}", "gives no runs"),
        ("grid: {seed: [1, 2]}", "use --seeds"),
        ("stop: [return = 3]", "write it like"),
        ("flag_style: fire", "'value', 'argparse', 'tyro', 'hydra' or 'hf'"),
        ("command: python a.py && python b.py", "no shell runs the command"),
        ("command: python 'a.py", "no closing quotation"),
        ("command: [train, {seed}]", "put quotes around"),
        ("params: &loop {a: *loop}", "nested more than"),
    ],
)
def test_mistakes_are_named_with_their_line(load, text, expected):
    with pytest.raises(Refused, match=re.escape(expected)):
        load(text)


def test_a_secret_pasted_in_place_of_its_name_is_not_repeated(load):
    with pytest.raises(Refused, match="only a variable's name") as refusal:
        load(secrets=["TOKEN=hunter2"])

    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "meanings"),
    [
        ("1e-3, 3e-4", [0.001, 0.0003]),
        ("[64,64],[8]", [[64, 64], [8]]),
        ("'a,b',\"1\",true", ["a,b", "1", True]),
        ("f(1,2),{a,b}", ["f(1,2)", "{a,b}"]),
        ("it's,who's", ["it's", "who's"]),
        ("[a-z]+[0-9]", ["[a-z]+[0-9]"]),
        ("", [""]),
    ],
)
def test_commas_split_except_inside_brackets_or_quotes(text, meanings):
    assert [value.meaning for value in split_values(text)] == meanings


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("90m", 5400),
        ("1.5h", 5400),
        ("1h 30min", 5400),
        ("1:30:00", 5400),
        (45, 45),
        ("2d", 172800),
    ],
)
def test_durations(text, seconds):
    assert parsing.duration(text) == seconds


@pytest.mark.parametrize(("text", "size"), [("2G", 2048), ("2000MiB", 2000), ("1.5 gb", 1536)])
def test_sizes(text, size):
    assert parsing.size(text) == size


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("uv run python cleanrl/ppo.py --config a.py", "ppo"),
        ("python -m rl_zoo3.train", "rl_zoo3.train"),
        ("./bin/train --fast", "train"),
    ],
)
def test_the_default_name_is_the_scripts(command, name):
    assert name_for(command.split()) == name


def test_a_secret_flag_adds_to_the_files(load):
    assert load("secrets: [A]", secrets=["B"]).secrets == ["A", "B"]

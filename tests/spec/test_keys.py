"""A key is declared once. What is still written out must agree with the declarations."""

from dataclasses import fields

from cloudrl.core.records import Settings
from cloudrl.spec.experiment import Experiment
from cloudrl.spec.identity import identity
from cloudrl.spec.keys import Scope

CHANGES = {"command": ["b"], "env": {"A": "1"}, "flag_style": "tyro", "inputs": {"a": "b"}}
CHANGES |= {"stop": ["reward > 2"], "stop_window": 3, "mounts": {"a": "b"}}


def test_a_runs_identity_holds_the_keys_that_say_so_and_no_other():
    base = Experiment(project="p", command=["a"], stop=["reward > 1"])

    def matters(name):
        changed = base.model_copy(update={name: CHANGES.get(name, object())})
        return identity(changed, {}, 1) != identity(base, {}, 1)

    declared = Experiment.keys_with(lambda key: key.identifies)
    assert set(filter(matters, Experiment.model_fields)) == declared.keys()


def test_each_stored_key_has_its_place_in_a_plan():
    stored = Experiment.keys_with(lambda key: key.stored)

    assert stored
    assert stored.keys() <= {field.name for field in fields(Settings)}


def test_every_key_is_declared():
    declared = Experiment.keys_with(lambda key: key.scope in Scope)

    assert Experiment.model_fields.keys() - declared.keys() == {"resources", "build"}

"""Looks into what RLlib builds, in a process of its own: the trainer changes its variables."""

import contextlib
import dataclasses
import io
import json
import os
import re
import sys
from pathlib import Path

from cloudrl.integrations.rllib import trainer  # noqa: F401  (before Ray, which reads what it sets)

# isort: split
import gymnasium
import torch
from ray import cloudpickle
from ray.rllib.algorithms import AlgorithmConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig

from cloudrl.integrations.rllib.trainer import ignored, legacy
from cloudrl.integrations.rllib.trainer.configure import configure
from cloudrl.integrations.rllib.trainer.entry import WARNING
from cloudrl.integrations.rllib.trainer.private_ray import private_ray


def built(cases):
    return {name: _built(*case) for name, case in json.loads(cases).items()}


def _built(run, settings, is_legacy):
    os.environ[legacy.SWITCH] = "1" if is_legacy else ""
    legacy.affected.clear()
    with contextlib.redirect_stderr(io.StringIO()) as printed:
        config = configure(run, settings, None)
    env = gymnasium.make(config.env)
    learner = config.build_learner(env=env)
    module = learner.module["default_policy"]
    parts = {k: [*v.modules()] for k, v in module.named_children() if "target" not in k}
    batch = {"obs": torch.ones(1, *env.observation_space.shape)}
    values = [module.compute_q_values(batch)["qf_preds"] for _ in "ab" if run == "DQN"]
    return {
        "layers": {
            name: [[m.in_features, m.out_features] for m in part if isinstance(m, torch.nn.Linear)]
            for name, part in parts.items()
        },
        "activations": {name: type(part[-1]).__name__ for name, part in parts.items()},
        "is_noisy": bool(values) and not torch.equal(*values),
        "eps": learner.get_optimizers_for_module("default_policy")[0][1].param_groups[0]["eps"],
        "capacity": getattr(config, "replay_buffer_config", {}).get("capacity"),
        "batch": config.total_train_batch_size,
        "lambda": getattr(config, "lambda_", None),
        "env": config.env,
        "fixes": sorted(legacy.affected),
        "sequence": config.model_config.get("max_seq_len"),
        "warnings": re.findall(f"^{WARNING}(.*)", printed.getvalue(), re.MULTILINE),
        "imports_trainer": _is_by_reference(config),
    }


def _is_by_reference(config):
    """A class that is pickled by value comes back through cloudpickle's class builder."""
    own = [config._learner_class, getattr(config._rl_module_spec, "catalog_class", None)]
    return any(b"_make_skeleton_class" not in cloudpickle.dumps(each) for each in own if each)


# The submitter translates or drops these, or they only matter in circumstances not met here.
_ELSEWHERE = {
    *("lr_schedule", "entropy_coeff_schedule", "optimization", "opt_type", "vtrace"),
    *("num_multi_gpu_tower_stacks", "minibatch_buffer_size", "replay_buffer_num_slots"),
    *("learner_queue_size", "store_buffer_in_checkpoints", "simple_queue_size"),
    *("timeout_s_sampler_manager", "timeout_s_aggregator_manager"),
}
_OFF_POLICY = {"num_steps_sampled_before_learning_starts": 20, "target_network_update_freq": 1}
_TRAININGS = {
    "PPO": {"minibatch_size": 10, "num_epochs": 1},
    "DQN": _OFF_POLICY,
    "SAC": _OFF_POLICY,
    "IMPALA": {"min_time_s_per_iteration": 3},
    "APPO": {"min_time_s_per_iteration": 3, "use_kl_loss": True},
}
# Read into the model's config, which nothing then uses; and read only while it has no rival.
_READ_IN_VAIN = {"DQN sigma0", "SAC train_batch_size"}
_READ_LATER = {"APPO tau"}  # at its first update of the target network


def audit():
    """Compares the tables with what each algorithm reads, and with what changes its model."""
    unread, listed = set(), set()
    with private_ray([{"CPU": 1}], 10**8):
        for run, settings in _TRAININGS.items():
            keys = {*ignored.BY_ALL, *ignored.BY_ALGORITHM[run]}
            listed |= {f"{run} {key}" for key in keys}
            unread |= {f"{run} {key}" for key in _unread(run, settings, keys)}
            listed |= {f"{run} model/{key}" for key in ignored.IN_MODEL[run] if key in _CHANGES}
            unread |= {f"{run} model/{key}" for key in _without_effect(run)}
    wrong = listed - unread - _READ_IN_VAIN
    return {"unlisted": sorted(unread - listed - _READ_LATER), "wrongly listed": sorted(wrong)}


def _unread(run, settings, listed):
    common = {"env": "CartPole-v1", "num_env_runners": 0, "num_learners": 0}
    common |= {"train_batch_size_per_learner": 50, "min_sample_timesteps_per_iteration": 30}
    config, read = configure(run, common | settings, None), set()

    def watching(self, key):
        frame = sys._getframe(1)
        while frame.f_code.co_name in ("get", "__getitem__"):
            frame = frame.f_back
        name = frame.f_code.co_name
        is_upkeep = "validate" in name or name in ("to_dict", "__init__", "__setattr__", "training")
        if not (is_upkeep and frame.f_locals.get("self") is self):
            read.add(key)
        return object.__getattribute__(self, key)

    AlgorithmConfig.__getattribute__ = watching
    algorithm = config.build_algo()
    algorithm.train()
    algorithm.train()
    del AlgorithmConfig.__getattribute__
    algorithm.stop()
    own = {k for k, v in vars(config).items() if v != -1} - vars(AlgorithmConfig()).keys()
    return (own | listed) - read - _ELSEWHERE


_CHANGES = {
    field.name: "ones_" if field.name.endswith("initializer") else True
    for field in dataclasses.fields(DefaultModelConfig)
    if field.name.startswith(("fcnet", "head_fcnet", "lstm_use"))
    and (field.name.endswith("initializer") or field.default is False)
}


def _without_effect(run):
    def fingerprint(model):
        model = {"fcnet_hiddens": [4, 4], "head_fcnet_hiddens": [4], **model}
        config = configure(run, {"env": "CartPole-v1"}, None).rl_module(model_config=model)
        torch.manual_seed(0)
        module = config.get_rl_module_spec(env=gymnasium.make("CartPole-v1")).build()
        return [each.tolist() for each in module.parameters()]

    for key, value in _CHANGES.items():
        base = {"use_lstm": True, "lstm_cell_size": 4} if key.startswith("lstm") else {}
        if fingerprint(base) == fingerprint(base | {key: value}):
            yield key


if __name__ == "__main__":
    task, answer, *arguments = sys.argv[1:]
    Path(answer).write_text(json.dumps({"built": built, "audit": audit}[task](*arguments)))

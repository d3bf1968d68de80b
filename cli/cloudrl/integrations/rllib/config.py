"""Renames RLlib's algorithms and old settings to today's, and explains those that are gone."""

from collections.abc import Callable
from typing import Any

from cloudrl.core.errors import Refused

ALGORITHMS = ("APPO", "DQN", "DreamerV3", "IMPALA", "PPO", "SAC")
_OFFLINE = ("BC", "CQL", "IQL", "MARWIL")
# With the nearest of those that are left, if there is one.
_REMOVED = {
    **dict.fromkeys(("a2c", "pg", "ddppo", "es", "ars"), "PPO"),
    **dict.fromkeys(("apex", "apex_dqn", "simpleq", "r2d2"), "DQN"),
    **dict.fromkeys(("ddpg", "td3", "apex_ddpg", "rnnsac"), "SAC"),
    "a3c": "APPO",
    "dreamer": "DreamerV3",
    **dict.fromkeys(("alphastar", "alphazero", "leelachesszero", "maddpg", "qmix", "apex_qmix")),
    **dict.fromkeys(("banditlints", "banditlinucb", "lints", "linucb", "slateq")),
    **dict.fromkeys(("crr", "dt", "maml", "mbmpo", "random")),
}
_CHOICE = f"cloudrl trains {', '.join(ALGORITHMS)}."

Warn = Callable[[str], None]
Config = dict[str, Any]

RENAMED = {
    "num_workers": "num_env_runners",
    "num_rollout_workers": "num_env_runners",
    "num_envs_per_worker": "num_envs_per_env_runner",
    "num_cpus_per_worker": "num_cpus_per_env_runner",
    "num_gpus_per_worker": "num_gpus_per_env_runner",
    "num_cpus_for_driver": "num_cpus_for_main_process",
    "num_cpus_for_local_worker": "num_cpus_for_main_process",
    "num_learner_workers": "num_learners",
    "num_cpus_per_learner_worker": "num_cpus_per_learner",
    "num_gpus_per_learner_worker": "num_gpus_per_learner",
    "create_env_on_driver": "create_env_on_local_worker",
    "recreate_failed_workers": "restart_failed_env_runners",
    "ignore_worker_failures": "ignore_env_runner_failures",
    "sgd_minibatch_size": "minibatch_size",
    "mini_batch_size_per_learner": "minibatch_size",
    "num_sgd_iter": "num_epochs",
    "shuffle_sequences": "shuffle_batch_per_epoch",
    "lambda": "lambda_",
    "input": "input_",
    "callbacks": "callbacks_class",
    "evaluation_num_workers": "evaluation_num_env_runners",
    "evaluation_num_episodes": "evaluation_duration",
    "metrics_smoothing_episodes": "metrics_num_episodes_for_smoothing",
    "min_iter_time_s": "min_time_s_per_iteration",
    "min_time_s_per_reporting": "min_time_s_per_iteration",
    "timesteps_per_iteration": "min_sample_timesteps_per_iteration",
    "min_sample_timesteps_per_reporting": "min_sample_timesteps_per_iteration",
    "learning_starts": "num_steps_sampled_before_learning_starts",
    "target_update_frequency": "target_network_update_freq",
    "model": "model_config",
    "sample_batch_size": "rollout_fragment_length",
    "Q_model": "q_model_config",
    "policy_model": "policy_model_config",
    "collect_metrics_timeout": "metrics_episode_collection_timeout_s",
    "min_train_timesteps_per_reporting": "min_train_timesteps_per_iteration",
    "max_sample_requests_in_flight_per_worker": "max_requests_in_flight_per_env_runner",
    "max_requests_in_flight_per_sampler_worker": "max_requests_in_flight_per_env_runner",
    "custom_resources_per_worker": "custom_resources_per_env_runner",
    "max_num_worker_restarts": "max_num_env_runner_restarts",
    "delay_between_worker_restarts_s": "delay_between_env_runner_restarts_s",
    "num_consecutive_worker_failures_tolerance": "num_consecutive_env_runner_failures_tolerance",
    "validate_workers_after_construction": "validate_env_runners_after_construction",
    "worker_health_probe_timeout_s": "env_runner_health_probe_timeout_s",
    "worker_restore_timeout_s": "env_runner_restore_timeout_s",
}
# Sections and schedules whose content is now a setting of its own, and beats one that is there.
_LIFTED = {
    ("optimization", "actor_learning_rate"): "actor_lr",
    ("optimization", "critic_learning_rate"): "critic_lr",
    ("optimization", "entropy_learning_rate"): "alpha_lr",
    ("replay_buffer_config", "learning_starts"): "num_steps_sampled_before_learning_starts",
}
_SCHEDULES = {"lr_schedule": "lr", "entropy_coeff_schedule": "entropy_coeff"}
_LOWERED = {
    "buffer_size": ("replay_buffer_config", "capacity"),
    "prioritized_replay_alpha": ("replay_buffer_config", "alpha"),
    "prioritized_replay_beta": ("replay_buffer_config", "beta"),
    "vf_share_layers": ("model_config", "vf_share_layers"),
}
_IN_A_MODEL = {
    "post_fcnet_hiddens": "head_fcnet_hiddens",
    "post_fcnet_activation": "head_fcnet_activation",
}
_SAC_MODELS = ("q_model_config", "policy_model_config")
_RENAMED_INSIDE = {
    "model_config": _IN_A_MODEL,
    **dict.fromkeys(
        _SAC_MODELS,
        _IN_A_MODEL
        | {"hidden_layer_sizes": "fcnet_hiddens", "hidden_activation": "fcnet_activation"},
    ),
    "replay_buffer_config": {
        "prioritized_replay_alpha": "alpha",
        "prioritized_replay_beta": "beta",
    },
}
_BUFFERS = {
    **dict.fromkeys(("ReplayBuffer", "MultiAgentReplayBuffer"), "EpisodeReplayBuffer"),
    **dict.fromkeys(
        ("PrioritizedReplayBuffer", "MultiAgentPrioritizedReplayBuffer"),
        "PrioritizedEpisodeReplayBuffer",
    ),
}
_ALWAYS_ON = (
    *("enable_connectors", "_enable_learner_api", "_enable_rl_module_api"),
    *("_enable_new_api_stack", "enable_rl_module_and_learner"),
    "enable_env_runner_and_connector_v2",
)
_ONCE_TRUE = ("synchronize_filters", "vtrace_drop_last_ts", "_disable_execution_plan_api")
# Removed, or still accepted and never read.
_WITHOUT_EFFECT = (
    *("eager_tracing", "eager_max_retraces", "tf_session_args", "local_tf_session_args"),
    *("horizon", "soft_horizon", "no_done_at_end", "simple_optimizer", "preprocessor_pref"),
    *("_fake_gpus", "_disable_preprocessor_api", "_disable_execution_plan_api", "monitor"),
    *("num_multi_gpu_tower_stacks", "minibatch_buffer_size", "num_aggregation_workers"),
    *("replay_proportion", "replay_buffer_num_slots", "opt_type", "prioritized_replay"),
    *("prioritized_replay_eps", "worker_side_prioritization", "synchronize_filters"),
    *("always_attach_evaluation_results", "enable_async_evaluation", "vtrace_drop_last_ts"),
    *("exploration_config", "optimization", "eager", "gpu", "sample_async", "record_env"),
    *("final_prioritized_replay_beta", "prioritized_replay_beta_annealing_timesteps"),
    *("beta_annealing_fraction", "num_data_loader_buffers", "use_state_preprocessor"),
)
# Others read these, or nothing does, and this algorithm now rejects them.
_REJECTED = {"SAC": ("lr",), "APPO": ("learner_queue_size",)}


def algorithm(name: Any) -> str:
    """Returns RLlib's spelling of the name."""
    for known in (*ALGORITHMS, *_OFFLINE):
        if known.lower() == str(name).lower():
            return known
    raise Refused(why_unavailable(name) or f"There is no algorithm '{name}'. {_CHOICE}")


def why_unavailable(name: Any) -> str | None:
    """Explains an algorithm that RLlib has or had, and that cannot be trained here."""
    word = str(name).lower().removeprefix("contrib/")
    if word.upper() in _OFFLINE:
        return (
            f"{name} learns from recorded data, which `cloudrl rllib` does not read. "
            "Train it in a script of your own, with `cloudrl submit`."
        )
    if word not in _REMOVED:
        return None
    nearest = _REMOVED[word]
    return f"RLlib has removed {name}" + (f", and {nearest} is the nearest." if nearest else ".")


def todays_config(written: Config, run: str, warn: Warn) -> Config:
    config = _renamed(written, RENAMED)
    framework = config.pop("framework", "torch" if config.pop("use_pytorch", True) else "tf")
    if framework in ("tf", "tf2", "tfe"):
        warn(f"framework {framework}: today's RLlib has no TensorFlow, so PyTorch is used.")
    elif framework != "torch":
        raise Refused(f"There is no framework '{framework}'. Today's RLlib has only torch.")
    for key in _SAC_MODELS:
        if not (run == "SAC" and config.get(key)) and config.pop(key, None):
            warn(f"{key} has an effect only as SAC is trained, and is left out.")
    _relocate_settings(config)
    if gpus := config.pop("num_gpus", 0):
        _check_number("num_gpus", gpus)
        config["num_gpus_per_learner"] = config.get("num_gpus_per_learner") or min(gpus, 1)
        if gpus > 1:
            config["num_learners"] = config.get("num_learners") or int(gpus)
    if run == "DQN":
        _epsilon(config)
    for key in _ALWAYS_ON:
        if not config.pop(key, True):
            warn(f"{key}: false is ignored, since runs always use RLlib's new API stack.")
    if config.get("prioritized_replay") is False:
        config.setdefault("replay_buffer_config", {}).setdefault("type", "EpisodeReplayBuffer")
    elif config.get("prioritized_replay") and "type" not in config.get("replay_buffer_config", {}):
        del config["prioritized_replay"]  # the default buffer is prioritised
    for key in _REJECTED.get(run, ()):
        if config.pop(key, None) is not None:
            warn(f"{key} has no effect in today's {run}, and is left out.")
    for key in _WITHOUT_EFFECT:
        value = config.pop(key, None)
        if value or (value is False and key in _ONCE_TRUE):
            warn(f"{key} has no effect in today's RLlib, and is left out.")
    if isinstance(config.get("evaluation_config"), dict):
        config["evaluation_config"] = todays_config(config["evaluation_config"], run, warn)
    return config


def _renamed(section: Config, names: dict[str, str]) -> Config:
    """Copies a section two levels deep, with its keys renamed."""
    renamed: Config = {}
    for key, value in section.items():
        name = names.get(key, key)
        if renamed.get(name, value) != value:
            both = " and ".join(each for each in section if names.get(each, each) == name)
            raise Refused(f"{both} are the same setting, and differ. Keep one.")
        renamed[name] = dict(value) if isinstance(value, dict) else value
    return renamed


def _relocate_settings(config: Config) -> None:
    for key, names in _RENAMED_INSIDE.items():
        if not isinstance(config.get(key, {}), dict):
            raise Refused(f"{key} must be a mapping, not {config[key]!r}.")
        if key in config:
            config[key] = _renamed(config[key], names)
    for (section, key), name in _LIFTED.items():
        if isinstance(config.get(section), dict) and key in config[section]:
            config[name] = config[section].pop(key)
    for key, name in _SCHEDULES.items():
        if schedule := config.pop(key, None):
            config[name] = schedule
    for key, (section, name) in _LOWERED.items():
        if key in config:
            config.setdefault(section, {})[name] = config.pop(key)
    if kind := _BUFFERS.get(str(config.get("replay_buffer_config", {}).get("type"))):
        config["replay_buffer_config"]["type"] = kind


def _epsilon(config: Config) -> None:
    old = config.get("exploration_config")
    if isinstance(old, dict) and old and old.get("type", "EpsilonGreedy") == "EpsilonGreedy":
        old.pop("type", None)
        config["epsilon"] = [
            [0, old.pop("initial_epsilon", 1.0)],
            [old.pop("epsilon_timesteps", 10_000), old.pop("final_epsilon", 0.02)],
        ]


def _check_number(key: str, value: Any) -> None:
    if not isinstance(value, int | float) or value < 0:
        raise Refused(f"{key} must be a number, 0 or more, not {value!r}.")


def trial_resources(config: Config, run: str) -> tuple[float, float]:
    """Counts the CPUs and GPUs that a trial keeps busy."""

    def amount(key: str, default: float = 0) -> float:
        value = config.get(key)
        if value is None or value == "auto":
            return default
        _check_number(key, value)
        return float(value)

    runners = amount("num_env_runners", 2 if run in ("PPO", "APPO", "IMPALA") else 0)
    runners += amount("evaluation_num_env_runners")
    learners = amount("num_learners", 1 if run in ("APPO", "IMPALA") else 0)
    cpus = 1 + runners * amount("num_cpus_per_env_runner", 1)
    cpus += learners * amount("num_cpus_per_learner", 1)
    gpus = max(learners, 1) * amount("num_gpus_per_learner")
    return cpus, gpus + runners * amount("num_gpus_per_env_runner")

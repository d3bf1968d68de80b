"""Changes a config's model, and keeps what the user has said of it."""

from typing import Any


def own_model(config: Any) -> dict[str, Any]:
    """Gives the model's keys without those that RLlib adds to `config.model_config`."""
    model = config._model_config
    return dict(model if isinstance(model, dict) else vars(model))


def add_to_model(config: Any, keys: dict[str, Any]) -> None:
    config.rl_module(model_config=own_model(config) | keys)

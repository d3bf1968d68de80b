"""Reads `--scheduler` and `--scheduler-config`."""

from typing import Any

from cloudrl.core.errors import Refused
from cloudrl.integrations.rllib.config import RENAMED
from cloudrl.integrations.rllib.metrics import RETURN, todays_name

# By every spelling, as Ray Tune's `create_scheduler` names them.
_SCHEDULERS = {
    "fifo": None,
    **dict.fromkeys(("asha", "asynchyperband"), "async_hyperband"),
    **dict.fromkeys(("medianstopping", "medianstoppingrule"), "median_stopping_rule"),
    **dict.fromkeys(("pbt", "populationbasedtraining"), "pbt"),
    "hyperband": "hyperband",
}


def scheduler(name: str | None, config: dict[str, Any]) -> dict[str, Any] | None:
    """Returns a scheduler's settings, or None for FIFO, whose trials are independent."""
    spelling = (name or "fifo").lower().replace("_", "").replace("-", "").removesuffix("scheduler")
    if spelling not in _SCHEDULERS:
        raise Refused(
            f"The scheduler '{name}' cannot be used. "
            "Choose FIFO, ASHA, HyperBand, PBT or MedianStopping."
        )
    kind = _SCHEDULERS[spelling]
    if kind is None:
        if config:
            raise Refused("FIFO takes no --scheduler-config. Name a --scheduler, or drop it.")
        return None
    config = {"metric": RETURN, "mode": "max"} | config
    if config["mode"] not in ("max", "min"):
        raise Refused(f"--scheduler-config: mode is max or min, not {config['mode']!r}.")
    for key in config.keys() & {"metric", "time_attr"}:
        config[key] = todays_name(str(config[key]))
    if kind == "pbt":
        mutations = config.get("hyperparam_mutations")
        if not mutations or not isinstance(mutations, dict):
            raise Refused(
                "PBT needs settings to change, as in --scheduler-config "
                """'{"hyperparam_mutations": {"lr": [0.001, 0.0001]}}'."""
            )
        config["hyperparam_mutations"] = {RENAMED.get(k, k): v for k, v in mutations.items()}
    return {"scheduler": kind, **config}

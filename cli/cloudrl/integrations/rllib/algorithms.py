"""Which of RLlib's algorithms can be trained, and why the others cannot."""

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

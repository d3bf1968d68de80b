"""The flags of CleanRL's `submit_exp` and `benchmark`."""

from cloudrl.integrations.cleanrl.submit_exp import SubmitExp

__all__ = ["SubmitExp"]

"""The files and flags of `rllib train` -> requests. Nothing here imports Ray but `trainer/`."""

project: PROJECT
command: python ppo.py   # each run gets `--seed N`, and `--key value` for each parameter
checkpoints: {glob: checkpoint.npz}

# seeds: 5
# params:
#   total-timesteps: 100000
# grid:
#   learning-rate: [1e-3, 3e-4]
# stop: ["episodic_return >= 475"]
# resources: {cpus: 1, memory: 2GiB}
# timeout: 1h
# retries: 1

project: cartpole
command: python ppo.py
checkpoints: {glob: checkpoint.npz}

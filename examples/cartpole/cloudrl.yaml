project: cartpole
command: python ppo.py

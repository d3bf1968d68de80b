"""PPO in NumPy, for Gymnasium environments with discrete actions and vector observations.

Appends to metrics.jsonl and saves checkpoint.npz in the working directory. Started again
there, it carries on from the checkpoint exactly as if it had never stopped.
"""

import argparse
import json
import math
import os
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
CHECKPOINT = Path("checkpoint.npz")
METRICS = Path("metrics.jsonl")
HIDDEN_UNITS = 64
RECENT_EPISODES = 20


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--seed", type=int, default=1, help="decides every random choice")
    add("--env-id", default="CartPole-v1", help="the Gymnasium environment")
    add("--total-timesteps", type=count, default=100_000, help="rounded up to whole updates")
    add("--learning-rate", type=float, default=1e-3, help="falls linearly to zero")
    add("--gamma", type=float, default=0.99, help="discount factor")
    add("--gae-lambda", type=float, default=0.95, help="bias against variance in advantages")
    add("--clip-coef", type=float, default=0.2, help="how far an update may move the policy")
    add("--ent-coef", type=float, default=0.0, help="weight of the entropy bonus")
    add("--reward-scale", type=float, default=0.05, help="keeps values in easy reach of the critic")
    add("--num-envs", type=count, default=8, help="environments played side by side")
    add("--num-steps", type=count, default=128, help="steps per environment and update")
    add("--update-epochs", type=count, default=10, help="passes over each batch")
    add("--minibatch-size", type=count, default=256, help="steps per gradient step")
    add("--checkpoint-every", type=count, default=10, help="updates between checkpoints")
    add("--warm-start", action="store_true", help="take the weights of another run's checkpoint")
    add("--evaluate", metavar="CHECKPOINT", help="play with its most likely actions; no training")
    add("--episodes", type=count, default=10, help="to play with --evaluate")
    return parser.parse_args()


def count(text: str) -> int:
    """Takes 1e5 as well as 100000."""
    if not 1 <= float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {text}")
    return int(float(text))


class Network:
    """Two tanh layers and a linear one, trained with Adam."""

    def __init__(self, inputs: int, outputs: int, gain: float, rng: np.random.Generator) -> None:
        shapes = [(inputs, HIDDEN_UNITS), (HIDDEN_UNITS, HIDDEN_UNITS), (HIDDEN_UNITS, outputs)]
        sizes = [(rows + 1) * columns for rows, columns in shapes]
        # The weights and Adam's two moments share one array, which is all there is to save.
        self.state = np.zeros((3, sum(sizes)))
        flat_layers = np.split(self.state[0], np.cumsum(sizes)[:-1])
        self.layers: list[tuple[Array, Array]] = []
        for flat, (rows, columns), scale in zip(flat_layers, shapes, (1, 1, gain), strict=True):
            weights, bias = flat[:-columns].reshape(rows, columns), flat[-columns:]
            weights[:] = rng.normal(0, scale / math.sqrt(rows), weights.shape)
            self.layers.append((weights, bias))
        self.layer_inputs: list[Array] = []

    def __call__(self, observations: Array) -> Array:
        self.layer_inputs = [observations]
        for weights, bias in self.layers[:-1]:
            self.layer_inputs.append(np.tanh(self.layer_inputs[-1] @ weights + bias))
        weights, bias = self.layers[-1]
        return np.asarray(self.layer_inputs[-1] @ weights + bias)

    def descend(self, slope: Array, learning_rate: float, adam_step: int) -> None:
        """Takes one step, given the loss's derivative by the outputs of the last call."""
        parts: list[Array] = []
        for (weights, _), inputs in zip(self.layers[::-1], self.layer_inputs[::-1], strict=True):
            parts = [(inputs.T @ slope).ravel(), slope.sum(axis=0), *parts]
            slope = (slope @ weights.T) * (1 - inputs**2)
        gradient = np.concatenate(parts)
        gradient /= max(1.0, float(np.linalg.norm(gradient)) / 0.5)
        parameters, mean, square = self.state
        mean += 0.1 * (gradient - mean)
        square += 0.001 * (gradient**2 - square)
        spread = np.sqrt(square / (1 - 0.999**adam_step)) + 1e-5
        parameters -= learning_rate * mean / (1 - 0.9**adam_step) / spread


class Episode:
    """An episode under way. Its seed and actions so far rebuild it, so no simulator is saved."""

    def __init__(self, env: gym.Env[Array, int], seed: int, actions: list[int]) -> None:
        self.env, self.seed, self.total_reward = env, seed, 0.0
        self.actions: list[int] = []
        self.observation, _ = env.reset(seed=seed)
        for action in actions:
            self.step(action)

    def step(self, action: int) -> tuple[float, bool, bool]:
        self.observation, reward, terminated, truncated, _ = self.env.step(action)
        self.actions.append(action)
        self.total_reward += float(reward)
        return float(reward), terminated, truncated


def log_softmax(logits: Array) -> Array:
    shifted = logits - logits.max(axis=1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True)))


class Trainer:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.rng = np.random.default_rng(args.seed)
        self.envs = [gym.make(args.env_id) for _ in range(args.num_envs)]
        shape, actions = self.envs[0].observation_space.shape, self.envs[0].action_space
        if not isinstance(actions, gym.spaces.Discrete) or not shape or len(shape) != 1:
            raise SystemExit(f"{args.env_id} must have discrete actions and vector observations.")
        self.first_action = int(actions.start)
        self.actor = Network(shape[0], int(actions.n), 0.01, self.rng)
        self.critic = Network(shape[0], 1, 1.0, self.rng)
        self.episodes = [self.new_episode(env) for env in self.envs]
        self.recent_returns: list[float] = []
        self.updates = self.adam_steps = 0

    def new_episode(self, env: gym.Env[Array, int]) -> Episode:
        return Episode(env, int(self.rng.integers(2**31)), [])

    def observe(self) -> Array:
        return np.array([episode.observation for episode in self.episodes], dtype=float)

    def collect(self) -> list[Array]:
        """Plays a batch: its observations, actions, log-probabilities, advantages and returns."""
        args, steps = self.args, []
        for _ in range(args.num_steps):
            seen = self.observe()
            log_probs = log_softmax(self.actor(seen))
            # The largest log-probability after Gumbel noise is a sample from the policy.
            actions = (log_probs + self.rng.gumbel(size=log_probs.shape)).argmax(axis=1)
            moves = zip(self.episodes, (actions + self.first_action).tolist(), strict=True)
            rewards, terminated, truncated = np.array([e.step(action) for e, action in moves]).T
            rewards *= args.reward_scale
            # An episode that only ran out of time still had a future, so it keeps its value.
            targets = rewards + args.gamma * (1 - terminated) * self.critic(self.observe())[:, 0]
            ended = np.maximum(terminated, truncated)
            chosen = log_probs[np.arange(args.num_envs), actions]
            steps.append((seen, actions, chosen, targets, self.critic(seen)[:, 0], ended))
            for index in np.flatnonzero(ended):
                self.recent_returns.append(self.episodes[index].total_reward)
                self.episodes[index] = self.new_episode(self.envs[index])
        del self.recent_returns[:-RECENT_EPISODES]

        seen, actions, chosen, targets, values, ended = map(np.array, zip(*steps, strict=True))
        advantages = targets - values
        for t in reversed(range(args.num_steps - 1)):
            advantages[t] += args.gamma * args.gae_lambda * (1 - ended[t]) * advantages[t + 1]
        return [np.concatenate(x) for x in (seen, actions, chosen, advantages, advantages + values)]

    def learn(self, minibatch: list[Array], learning_rate: float) -> dict[str, float]:
        seen, actions, old_log_probs, advantages, returns = minibatch
        size, clip = len(actions), self.args.clip_coef
        advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        log_probs = log_softmax(self.actor(seen))
        probs = np.exp(log_probs)
        entropy = -(probs * log_probs).sum(axis=1)
        ratio = np.exp(log_probs[np.arange(size), actions] - old_log_probs)
        gain, clipped_gain = ratio * advantages, ratio.clip(1 - clip, 1 + clip) * advantages
        errors = self.critic(seen)[:, 0] - returns

        # The loss is -min(gain, clipped_gain) - ent_coef * entropy; clipping has no slope.
        taken = np.eye(probs.shape[1])[actions]
        slope = (gain * (gain <= clipped_gain))[:, None] * (probs - taken)
        slope += self.args.ent_coef * probs * (log_probs + entropy[:, None])
        self.adam_steps += 1
        self.actor.descend(slope / size, learning_rate, self.adam_steps)
        self.critic.descend(errors[:, None] / size, learning_rate, self.adam_steps)
        return {
            "policy_loss": -np.minimum(gain, clipped_gain).mean(),
            "value_loss": 0.5 * (errors**2).mean(),
            "entropy": entropy.mean(),
        }

    def update(self, learning_rate: float) -> dict[str, float]:
        batch, size, losses = self.collect(), self.args.minibatch_size, []
        for _ in range(self.args.update_epochs):
            order = self.rng.permutation(len(batch[0]))
            for rows in np.split(order, range(size, len(order), size)):
                losses.append(self.learn([column[rows] for column in batch], learning_rate))
        self.updates += 1
        return {name: float(np.mean([loss[name] for loss in losses])) for name in losses[0]}

    def mean_return(self) -> float:
        return float(np.mean(self.recent_returns)) if self.recent_returns else math.nan

    def save(self) -> None:
        progress = {
            "args": vars(self.args),
            "counts": [self.updates, self.adam_steps],
            "rng": self.rng.bit_generator.state,
            "episodes": [[episode.seed, episode.actions] for episode in self.episodes],
            "recent_returns": self.recent_returns,
        }
        # Renamed into place, so that a kill leaves the last checkpoint whole.
        draft = CHECKPOINT.with_suffix(".tmp")
        with draft.open("wb") as file:
            np.savez(
                file,
                actor=self.actor.state,
                critic=self.critic.state,
                progress=json.dumps(progress),
            )
        os.replace(draft, CHECKPOINT)

    def load(self) -> None:
        with np.load(CHECKPOINT) as saved:
            progress = json.loads(saved["progress"].item())
            if progress["args"] != vars(self.args):
                if not self.args.warm_start:
                    raise SystemExit(
                        f"{CHECKPOINT} was made with other flags. "
                        "Delete it to start over, or add --warm-start."
                    )
                self.actor.state[0], self.critic.state[0] = saved["actor"][0], saved["critic"][0]
                return
            self.actor.state[:], self.critic.state[:] = saved["actor"], saved["critic"]
        self.updates, self.adam_steps = progress["counts"]
        self.rng.bit_generator.state = progress["rng"]
        self.recent_returns = progress["recent_returns"]
        replays = zip(self.envs, progress["episodes"], strict=True)
        self.episodes = [Episode(env, seed, actions) for env, (seed, actions) in replays]


def log(**row: float) -> None:
    with METRICS.open("a") as file:
        file.write(json.dumps(row) + "\n")


def evaluate(checkpoint: str, episodes: int) -> None:
    with np.load(checkpoint) as saved:
        trainer = Trainer(argparse.Namespace(**json.loads(saved["progress"].item())["args"]))
        trainer.actor.state[:] = saved["actor"]
    for number in range(1, episodes + 1):
        episode, ended = Episode(trainer.envs[0], seed=number, actions=[]), False
        while not ended:
            action = int(trainer.actor(episode.observation).argmax()) + trainer.first_action
            ended = any(episode.step(action)[1:])
        log(step=number, episodic_return=episode.total_reward)
        print(f"episode {number}  return {episode.total_reward:.1f}")


def train(args: argparse.Namespace) -> None:
    batch_size = args.num_envs * args.num_steps
    total_updates = math.ceil(args.total_timesteps / batch_size)
    trainer = Trainer(args)
    if CHECKPOINT.exists():
        trainer.load()
        print(f"resuming from step {trainer.updates * batch_size}", flush=True)

    while trainer.updates < total_updates:
        metrics = trainer.update(args.learning_rate * (1 - trainer.updates / total_updates))
        step = trainer.updates * batch_size
        if trainer.recent_returns:
            metrics = {"episodic_return": trainer.mean_return(), **metrics}
        log(step=step, **metrics)
        if trainer.updates % args.checkpoint_every == 0 or trainer.updates == total_updates:
            trainer.save()
            print(f"step {step:>7}  return {trainer.mean_return():6.1f}", flush=True)
    print(f"final return {trainer.mean_return():.1f}")


if __name__ == "__main__":
    arguments = parse_args()
    if arguments.evaluate:
        evaluate(arguments.evaluate, arguments.episodes)
    else:
        train(arguments)

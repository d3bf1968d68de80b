"""What a metric's name says: whether it is the return, and which way is better."""

import re

import pytest

from cloudrl.core.metrics.objective import mode_of
from cloudrl.core.metrics.points import Point
from cloudrl.core.metrics.returns import is_episode_return, return_candidates, return_metric
from cloudrl.runner.checkpoints.curve import CurveBuilder, Unscorable


def names(text):
    """Splits at commas or, if there are none, at spaces."""
    return re.split(r",\s*", text.strip(", \n")) if "," in text else text.split()


# Each log is its return, and the other names in it that come closest to being one.
VERL = """critic/rewards/max critic/rewards/min critic/returns/mean critic/advantages/mean
    critic/values/mean timing_s/reward agent_loop/compute_score/mean response_length/mean
    val-core/openai/gsm8k/reward/mean@1 val-aux/openai/gsm8k/reward/std@4 actor/pg_loss"""
GRPO = """reward_std frac_reward_zero_std rewards/format_reward/mean rewards/total_reward/mean
    rewards/reward/mean rewards/reward/std completions/mean_length kl loss eval_reward"""
PREFERENCES = "rewards/chosen rewards/rejected rewards/accuracies rewards/margins logps/chosen loss"
OBJECTIVES = "objective/rlhf_reward objective/scores"
HUGGING_FACE = {
    "TRL 1.21.0 and 0.19.1 GRPO, 1.21.0 RLOO": ("reward", GRPO),
    "TRL 0.29.0 PPO, 0.19.1 RLOO": (OBJECTIVES, "objective/non_score_reward objective/kl episode"),
    "TRL 0.29.0 online DPO": (OBJECTIVES, f"{PREFERENCES} objective/scores_margin"),
    "TRL 1.21.0 DPO and KTO": ("", f"{PREFERENCES} eval_rewards/chosen eval_loss"),
    "TRL 1.21.0 reward model": ("", "mean_reward max_reward eval_mean_reward margin accuracy"),
}


def as_reported(text):
    """As Transformers renames its log for TensorBoard and W&B."""
    return " ".join(
        name.replace("_", "/", 1) if name.startswith("eval_") else f"train/{name}"
        for name in text.split()
    )


LOGS = {
    **{f"{trainer}, trainer_state.json": log for trainer, log in HUGGING_FACE.items()},
    **{f"{trainer}, reported": [*map(as_reported, log)] for trainer, log in HUGGING_FACE.items()},
    "TRL 1.21.0 GRPO, both": ("reward", f"{GRPO} train/reward {as_reported(GRPO)}"),
    "verl 0.9.1": ("critic/rewards/mean", f"{VERL} critic/score/mean"),
    "verl 0.9.1 with a KL penalty in the reward": (
        "critic/rewards/mean critic/score/mean",
        f"{VERL} actor/reward_kl_penalty actor/reward_kl_penalty_coeff",
    ),
    "OpenRLHF 0.8.5 and 0.11.2 PPO": (
        "train/reward",
        """train/return train/score train/group_reward_std train/rollout/reward_mean
        train/rollout/reward_std train/response_length eval/eval_math_pass1""",
    ),
    "OpenRLHF 0.11.2 DPO": ("", "train/chosen_reward train/reject_reward train/acc"),
    "OpenRLHF 0.11.2 reward model": ("", "train/chosen_reward eval/reward_mean eval/reward_std"),
    "CleanRL": ("charts/episodic_return", "eval/episodic_return charts/episodic_length"),
    "Stable-Baselines3": ("rollout/ep_rew_mean", "eval/mean_reward monitor/episode_return"),
    "Stable-Baselines3 with no logger": ("monitor/episode_return", "eval/mean_reward"),
    "Stable-Baselines3's evaluations": ("eval/mean_reward", "eval/mean_ep_length"),
    "RLlib": (
        "env_runners/episode_return_mean",
        """env_runners/episode_return_max env_runners/agent_episode_returns_mean/default_agent
        env_runners/episode_reward_mean evaluation/env_runners/episode_return_mean""",
    ),
    "older RLlib": (
        "episode_reward_mean",
        "sampler_results/episode_reward_mean evaluation/episode_reward_mean policy_reward_mean/a",
    ),
    "Brax 0.14.2": (
        "eval/episode_reward",
        "eval/episode_reward_std eval/episode_forward_reward episode/sum_reward eval/walltime",
    ),
    "DreamerV3": ("episode/score", "episode/length train/ret train/rew train/loss/rew"),
    "older DreamerV3": (
        "episode/score",
        "episode/sum_abs_reward train/extr_reward_mean train/reward_avg train/reward_loss_mean",
    ),
    "skrl 2.1.1": (
        "Reward / Total reward (mean),",
        """Reward / Total reward (max), Reward / Instantaneous reward (mean),
        Coefficient / Mean discounted returns""",
    ),
    "rl_games 1.6.5": ("rewards/step", "rewards/iter rewards/time shaped_rewards/step scores/mean"),
    "RSL-RL 6.1.0": (
        "Training/mean_reward",
        "Training/mean_reward/time Training/mean_episode_length Rnd/mean_extrinsic_reward",
    ),
    "Spinning Up's PPO": ("AverageEpRet", "StdEpRet MaxEpRet MinEpRet EpLen"),
    "Spinning Up's SAC": ("AverageTestEpRet", "AverageEpRet StdTestEpRet"),
    "rl-algo-impls 0.0.13": ("train_rolling/mean", "train/mean train_rolling/max eval/mean"),
    "TorchRL 0.15.0's trainers": ("r_training", "r_evaluation r_max r_total r_training_std"),
}


@pytest.mark.parametrize("log", LOGS)
def test_each_trainers_log_comes_down_to_its_return(log):
    returns, others = map(names, LOGS[log])

    assert return_candidates(others + returns) == returns
    assert all(mode_of(name) == "max" for name in returns)


def test_a_name_whose_words_are_all_accounted_for_is_the_return():
    for name in names("""
        return, Reward, avg_reward_100, reward/mean, Return/Eval, train.reward, meanEpisodeReward,
        Metrics/EpRet, episode/r, returned_episode_returns, reward_per_episode,
        test/returns_stat/mean, Environment/Cumulative Reward, agent_0_reward, rng0/return,
        agent_1/episode_reward, Pong-v5/reward, TimePilot/return, ppo/mean_reward, eprewmean,
        collector_step/reward_mean, eval/normalized_return, ewma_reward,
        MinAtar-Breakout/return, my_env/reward, cartpole/return
    """):
        assert return_metric([name, "loss"]) == name


def test_no_other_quantity_is_the_return_though_nothing_else_is_logged():
    kinds = """timing_s/reward perf/time/reward StepTime/reward Timers/episode_reward reward_time
        num_reward count/return reward/n loss/reward Loss/reward reward_loss rewardLoss reward/std
        std/return StdEpRet max_reward best_mean_reward best/episode_return reward/p90
        reward_coef reward_scale GradNorm/reward kl_reward intrinsic_reward target_return p90/return
        Time/reward Highest/episode_return normalize_reward"""
    never_listed = """stopwatch/reward Stopwatch/reward Perf/Reward GPU0/reward wibble_reward
        reward/wibble critic/returns/mean"""

    assert [name for name in names(f"{kinds} {never_listed} r / .") if return_metric([name])] == []


@pytest.mark.parametrize(
    ("candidates", "others"),
    [
        ("rng0/return rng1/return rng2/return", "rng0/loss"),
        ("train/return eval/return", "train/return_std"),
        ("return reward", ""),
        ("eval/return Value/return", ""),
        ("reward/total reward/task", "reward/ctrl"),
        ("train/episode_reward eval/reward", "train/reward"),
        ("reward curiosity/episode_reward", ""),
    ],
)
def test_equally_likely_names_are_all_candidates_in_whatever_order(candidates, others):
    logged = names(f"{others} {candidates}")

    assert return_candidates(logged) == return_candidates(logged[::-1]) == names(candidates)


def test_only_returns_of_whole_training_episodes_are_surely_alike():
    alike = """charts/episodic_return, rollout/ep_rew_mean, env_runners/episode_return_mean,
        monitor/episode_return, episode/score, AverageEpRet, Reward / Total reward (mean)"""
    unlike = """reward return eval/episode_reward AverageTestEpRet agent_1/episode_reward
        r_training critic/rewards/mean episode_return_max charts/episodic_length"""

    assert list(filter(is_episode_return, names(alike) + names(unlike))) == names(alike)


MODES = {
    "min": """val_loss ValLoss valloss eval/MSE td_error TDError perplexity regret Metrics/EpCost
        reward_loss loss/critic LossPi losses/qf1_loss val_loss_epoch error_rate cost_per_success
        reward_prediction_error eval/cross_entropy neg_log_likelihood loss/policy_avg loss_ce
        Loss/dynamics tracking_error_m cost_usd testerror val_bpb""",
    "max": """eval/return max_reward loss/accuracy top5_acc success_rate monitor/is_success winRate
        f1_score reward_per_cost success_without_collision rewards/accuracies
        val-core/gsm8k/acc/mean@1""",
    None: """entropy kl neg_loss neg_mean_squared_error win_loss_ratio win/loss loss_scale
        cost_limit error_reduction losses/explained_variance loss/reward cost_return reward_std
        std_reward timing_s/reward steps_to_success brier_score rewards/chosen mean /
        losses/entropy Loss/learning_rate""",
}


@pytest.mark.parametrize("mode", MODES)
def test_the_head_word_says_which_way_is_better(mode):
    assert {name: mode_of(name) for name in names(MODES[mode])} == dict.fromkeys(
        names(MODES[mode]), mode
    )


def checkpoint_curve(text):
    builder = CurveBuilder(None)
    builder.add("metrics.jsonl", [Point(name, 1, 0.5, 0.0) for name in names(text)])
    return builder.curve()


def test_checkpoints_are_scored_only_by_a_lone_candidate():
    assert checkpoint_curve(f"{VERL} critic/rewards/mean").metric == "critic/rewards/mean"
    assert checkpoint_curve("return reward response_length").metric == "reward"
    assert checkpoint_curve("timing_s/reward critic/score/mean") is None
    with pytest.raises(Unscorable, match="train/episode_return or eval/reward could be the return"):
        checkpoint_curve("eval/reward train/episode_return")

"""Describes a project's experiments, as whichever cloudrl is importable reads them.

28c3c91.tar.gz holds a project and a bucket as that release left them, less its zipped runners.
28c3c91.json has what `listing` and `experiment` returned in that release. Neither is made again.

| Experiment | What was done to it |
| sweep, played | Two rates on three seeds with checkpoints, and an evaluation of one rate. |
| reset | It was submitted, and submitted again with `--reset` after an edit. |
| thinned, removed | `rm` took one of three runs, and the whole experiment. |
| imported | It was imported from logs. |
| search, rounds | A search, and seeds in two rounds, went to their end. |
| killed-search, killed-rounds | The same, until every process was killed in the middle of a run. |
| on-docker, on-slurm, on-ray, on-batch | It ran on that queue. Seed 13 fails its first attempt. |
"""

import cloudrl

_OF_A_RUN = (
    *("seed", "params", "command", "state", "attempts", "exit_code", "step", "metrics"),
    *("checkpoints", "owner", "variant", "role", "trial"),
)
_OF_A_SEARCH = ("budget", "budget_used", "trials", "metric", "winner")
_OF_A_PICK = ("params", "tuning_score", "score", "seeds")


def _only(keys, answer):
    return {key: answer[key] for key in keys}


def listing(store):
    return {
        which: {
            each.experiment: [each.queue, each.states]
            for each in cloudrl.experiments(store=store, archived=which == "archived")
        }
        for which in ("current", "archived")
    }


def status(name):
    return {run["id"]: _only(_OF_A_RUN, run) for run in cloudrl.status(name).to_json()["runs"]}


def logs(name):
    return cloudrl.logs(name)


def report(name):
    try:
        answer = cloudrl.report(name).to_json()
    except cloudrl.Refused:
        return "refused"
    return {
        "scores": {group["label"]: group["scores"] for group in answer["groups"]},
        "winners": [comparison["winner"] for comparison in answer["comparisons"]],
    }


def wait(name):
    if "@" in name:  # an archive has nothing to wait for
        return None
    result = cloudrl.wait(name)
    answer, described = result.to_json(), {"succeeded": result.succeeded}
    if answer.get("best") and result.succeeded:
        picks = {which: _only(_OF_A_PICK, answer[which]) for which in ("best", "defaults")}
        described |= _only(_OF_A_SEARCH, answer) | picks
    return described


def experiment(name):
    return {ask.__name__: ask(name) for ask in (status, logs, report, wait)}

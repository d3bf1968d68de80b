"""What the commands that start runs do with their flags, and what they print."""

import json
import shlex
import sys
from collections.abc import Callable, Sequence
from typing import Any

import click

from cloudrl.experiment.assignments import assignments, one_value, split_values
from cloudrl.experiment.labels import SHORT_ID
from cloudrl.experiment.request import Request
from cloudrl.experiment.spec import LOCAL
from cloudrl.queues.secrets import WANDB_KEY
from cloudrl.render.tables import plain
from cloudrl.render.terminal import Progress, err, out, print_checkpoints, print_json, print_runs
from cloudrl.state.cost import check_cost
from cloudrl.state.run_view import RunView
from cloudrl.state.status import Status
from cloudrl.submit.drive import Submission
from cloudrl.submit.plan import Choice, prepare
from cloudrl.submit.requests import with_environment

_TO_PREPARE = ("build", "reuse", "reset", "smoke", "dry_run")
_TO_CARRY_OUT = ("wait", "dry_run", "as_json", "columns")


def launch(translate: Callable[[dict[str, Any]], list[Request]], flags: dict[str, Any]) -> int:
    """`translate` gets those flags that are keys of cloudrl.yaml. Returns the exit code."""
    settings = {k: v for k, v in flags.items() if k not in (*_TO_PREPARE, *_TO_CARRY_OUT)}
    can_ask = sys.stdin and sys.stdin.isatty() and sys.stderr.isatty() and not flags["as_json"]
    submissions = [
        prepare(
            request,
            ask=_ask if can_ask else None,
            **{k: flags[k] for k in _TO_PREPARE if k in flags},
        )
        for request in translate(with_environment(_parsed(settings)))
    ]
    return carry_out(submissions, **{key: flags[key] for key in _TO_CARRY_OUT})


def _parsed(flags: dict[str, Any]) -> dict[str, Any]:
    def pairs(flag: str, key: str) -> dict[str, str]:
        return assignments(flag, flags.get(key, ()))

    parsed = {
        "grid": {key: split_values(text) for key, text in pairs("--set", "grid").items()},
        "params": {key: one_value(text) for key, text in pairs("--param", "params").items()},
        "env": pairs("--env", "env"),
        "inputs": pairs("--input", "inputs"),
        "secrets": list(flags.get("secrets", ())),
        "stop": list(flags.get("stop", ())),
    }
    return flags | {key: value or None for key, value in parsed.items()}


def _ask(news: str) -> Choice:
    click.echo(news, err=True)
    question = "Keep them (reuse), or archive them and start over (reset)?"
    answer = click.prompt(question, type=click.Choice(["reuse", "reset"]), err=True)
    return "reset" if answer == "reset" else "reuse"


def carry_out(
    submissions: list[Submission],
    *,
    wait: bool,
    dry_run: bool,
    as_json: bool,
    columns: Sequence[str] = (),
) -> int:
    """Returns the exit code."""
    limits = [each.max_cost for each in submissions if each.max_cost is not None]
    check_cost([quote for each in submissions for quote in each.quotes], min(limits, default=None))
    if dry_run:
        statuses = [submission.dry_run() for submission in submissions]
        for submission in submissions:
            _announce_wandb_key(submission, "would be")
        if as_json:
            print_json(_joined(statuses))
        else:
            for status in statuses:
                _print_dry_run(status)
        return 0

    for submission in submissions:
        submission.store_code()
    if sum(not submission.remote for submission in submissions) > 1:
        err.print("On this machine the experiments take turns, each until its runs have ended.")
    waited = [submission for submission in submissions if wait or not submission.remote]
    try:
        # Remote ones first: they return at once, and run meanwhile.
        for submission in sorted(submissions, key=lambda each: not each.remote):
            _announce(submission)
            with Progress(submission.ledger, columns) as progress:
                submission.start(progress.update)
        for submission in waited:
            with Progress(submission.ledger, columns) as progress:
                submission.wait(progress.update)
    except KeyboardInterrupt:
        _conclude(submissions, as_json, columns)
        raise
    outcomes = zip(submissions, _conclude(submissions, as_json, columns), strict=True)
    states = {each.state for one, views in outcomes if one in waited for each in views}
    return 0 if states <= {"succeeded"} else 1


def _announce(submission: Submission) -> None:
    asked = sum(len(group.asked) for group in submission.groups)
    count = sum(len(group.to_start) for group in submission.groups)
    queues = ", ".join({group.queue.description["name"]: 0 for group in submission.groups})
    news = f"starting {count} of {asked} runs on {queues}" if count else "nothing to start"
    err.print(plain(f"{submission.ledger.records.name}: {news}"))
    for quote in submission.quotes:
        err.print(str(quote))
    _announce_wandb_key(submission, "is")


def _announce_wandb_key(submission: Submission, verb: str) -> None:
    for group in submission.groups:
        if group.to_start and WANDB_KEY in group.settings.secrets:
            queue = group.queue.description
            news = f"Your W&B key {verb} passed on to the runs on {queue['name']}, as a secret."
            if queue["kind"] != LOCAL and WANDB_KEY in group.settings.found_secrets:
                news += " Submit with --wandb-mode offline to keep it here."
            err.print(plain(news))
            return


def _conclude(
    submissions: list[Submission], as_json: bool, columns: Sequence[str]
) -> list[list[RunView]]:
    outcomes = [(submission, submission.views()) for submission in submissions]
    for submission, views in outcomes:
        name = submission.ledger.records.name
        console = err if as_json else out
        print_runs(submission.ledger, views, console, problems_to=err, columns=columns)
        print_checkpoints(submission.ledger, views, console)
        if any(each.held for each in views):
            err.print(f"\nThe runs go on. Follow them with `cloudrl status {name} --watch`,")
            err.print(f"or stop them with `cloudrl cancel {name}`.")
        elif any(each.can_start for each in views):
            err.print(f"\n`cloudrl logs {name} RUN` shows a whole log, and")
            err.print(f"`cloudrl resume {name}` starts what did not finish.")
    if as_json:
        statuses = [one.status(views) for one, views in outcomes]
        print_json(_joined(statuses))
    return [views for _, views in outcomes]


def _joined(statuses: list[Status]) -> dict[str, object]:
    """Several files give one object too: the first one's keys, with the runs of all."""
    each = [status.to_json() for status in statuses]
    if len(each) == 1:
        return each[0]
    return each[0] | {
        "started": sum(status.started for status in statuses),
        "runs": [run for status in each for run in status["runs"]],
        "requests": [request for status in statuses for request in status.requests],
        "quotes": [quote for status in each for quote in status["quotes"]],
        "experiments": each,
    }


def _print_dry_run(status: Status) -> None:
    for run in status.runs:
        out.print(plain(f"{run.id[:SHORT_ID]}  {run.state:<9}  {shlex.join(run.command)}"))
    for request in status.requests:
        out.print(f"\n{request['operation']} {json.dumps(request['request'], indent=2)}")
    out.print(f"\n{status.experiment}: would start {status.started} of {len(status.runs)} runs.")
    for quote in status.quotes:
        out.print(str(quote))

"""Checks a command's submissions, stores them as requests, and gives each a controller."""

import contextlib
import logging
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

from cloudrl.control.controller import Controller
from cloudrl.control.cost import check_cost, committed, confirm_cost
from cloudrl.control.policies.registry import policy_for
from cloudrl.control.stage import stage, store_request
from cloudrl.control.submission import Lane, Submission
from cloudrl.core.errors import CloudrlError, Refused
from cloudrl.core.records import Run, decode
from cloudrl.integrations.wandb.settings import key_notice
from cloudrl.state.owners import Confirm, announce
from cloudrl.state.status import Status
from cloudrl.state.summary import Progress
from cloudrl.state.tuning import SearchSummary

log = logging.getLogger(__name__)


def preview(submissions: Sequence[Submission], rows: int | None) -> Status:
    """Tells what a command would start, and changes nothing."""
    lanes = _check(submissions, confirm=None)
    statuses = []
    for each in submissions:
        _announce_key(each, "would be")
        policy = policy_for(each)
        each.lanes = _with_added(each.lanes, policy.first_runs())
        status = each.preview(rows)
        if each.adds_runs:  # whose cost is that of all that it may add
            status = replace(status, quotes=[quote for lane in lanes for quote in lane.quotes])
        if each.policy == "search":
            status = decode(SearchSummary, policy.summary(is_final=False)).tuning(status)
        statuses.append(status)
    return Status.joined(statuses)


def prepare(submissions: Sequence[Submission], confirm: Confirm | None) -> None:
    """Asks any questions, and stores the requests with all that their runs need."""
    lanes = _check(submissions, confirm)
    if confirm:
        confirm_cost(lanes, confirm)
    for each in submissions:  # before any output, which may go to a file of the project
        stage(each)
    for each in submissions:
        store_request(each)
        _announce(each)
    if sum(each.needs_controller for each in submissions) > 1:
        log.info("On this machine the experiments take turns, each until its runs have ended.")


def drive(
    submissions: Sequence[Submission], wait: bool, progress: Progress | None, rows: int | None
) -> Status:
    """Starts the runs of stored requests, and waits for those that need it; with `wait`, all."""
    controllers = [Controller(each, progress) for each in submissions]
    remote = [each for each in controllers if not each.submission.needs_controller]
    try:
        with contextlib.ExitStack() as driving:
            for controller in controllers:
                driving.enter_context(controller)
            try:
                _take_turns(controllers, remote, wait)
            except Refused as error:
                if any(each.has_started for each in controllers):  # so it is no refusal now
                    raise CloudrlError(str(error)) from error
                raise
        left = [] if wait else [each for each in remote if not each.is_cancelled]
        return Status.joined([replace(it.status(rows), detached=it in left) for it in controllers])
    except KeyboardInterrupt:
        if progress:
            for controller in controllers:
                progress(controller.status(rows))
        raise
    except CloudrlError as error:
        if live := [each.submission.reader.name for each in controllers if each.has_live_jobs]:
            follow = f"Follow them with `cloudrl status {live[0]} --watch`."
            raise CloudrlError(f"{error}\nThe jobs go on. {follow}") from error
        raise


def _take_turns(controllers: list[Controller], remote: list[Controller], wait: bool) -> None:
    """Starts the remote runs first, so that they go on while the others have their turns."""
    for turn, controller in enumerate(sorted(controllers, key=lambda each: each not in remote)):
        if turn > len(remote):
            controller.catch_up()
        controller.drive(wait=controller not in remote)
        controller.submission.lanes[-1].queue.sweep(controller.submission.reader.records)
        if controller not in remote or not wait:
            controller.finish()
    for controller in remote if wait else ():
        controller.drive()
        controller.finish()


def _check(submissions: Sequence[Submission], confirm: Confirm | None) -> list[Lane]:
    """Checks the cost, and tells of other people's runs. Returns the lanes to be paid for."""
    possible = (_with_added(it.lanes, policy_for(it).possible_runs()) for it in submissions)
    lanes = [lane for lane in chain(*possible) if lane.layout.jobs]  # a queue may refuse them
    quotes = [quote for lane in lanes for quote in lane.quotes]
    growing = [each for each in submissions if each.adds_runs and quotes]
    spent = [q for each in growing for q in committed(each.reader, list(each.views.values()))]
    check_cost([*spent, *quotes], lanes)
    for warning in filter(None, (each.ownership_warning for each in submissions)):
        announce(warning, confirm)
    return lanes


def _with_added(lanes: list[Lane], runs: list[Run]) -> list[Lane]:
    return [replace(lanes[0], to_start=[*lanes[0].to_start, *runs])] if runs else lanes


def _announce(submission: Submission) -> None:
    if submission.description:
        log.info("%s: %s", submission.reader.name, submission.description)
    if submission.adds_runs and not submission.to_start:
        return
    count, asked = len(submission.to_start), len(submission.asked)
    queues = ", ".join({lane.queue.name: 0 for lane in submission.lanes})
    what = f"starting {count} of {asked} runs on {queues}" if count else "nothing to start"
    log.info("%s: %s", submission.reader.name, what)
    for quote in submission.quotes:
        log.info("%s", quote)
    _announce_key(submission, "is")


def _announce_key(submission: Submission, verb: str) -> None:
    starting = (lane for lane in submission.lanes if lane.to_start)
    for notice in {key_notice(lane.settings, lane.queue, verb) for lane in starting} - {None}:
        log.info("%s", notice)

"""Takes a command's submissions from their plans to their end: checks, stages and drives them."""

import contextlib
import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from cloudrl.control.controller import Controller
from cloudrl.control.cost import check_cost, committed, confirm_cost
from cloudrl.control.policies.base import FailFast, Finish
from cloudrl.control.stage import stage
from cloudrl.control.submission import Lane, Submission
from cloudrl.core.errors import CloudrlError
from cloudrl.integrations.wandb.settings import key_notice
from cloudrl.state.drivers import driving
from cloudrl.state.owners import Confirm, announce
from cloudrl.state.run_view import RunView
from cloudrl.state.status import Status
from cloudrl.state.summary import Progress, reporter

log = logging.getLogger(__name__)


def launch(
    submissions: Sequence[Submission],
    wait: bool,
    dry_run: bool,
    confirm: Confirm | None,
    progress: Progress | None,
    rows: int | None,
) -> Status:
    """Starts the runs, and waits for those on this machine; with `wait`, for all."""
    lanes = [lane for submission in submissions for lane in _to_pay_for(submission)]
    quotes = [quote for lane in lanes for quote in lane.quotes]
    courses = [each for each in submissions if each.course and quotes]
    spent = [q for each in courses for q in committed(each.reader, list(each.views.values()))]
    check_cost([*spent, *quotes], lanes)
    for trespass in filter(None, (submission.trespass for submission in submissions)):
        announce(trespass, None if dry_run else confirm)
    if dry_run:
        for submission in submissions:
            _announce_key(submission, "would be")
            if submission.course:
                first = replace(submission.lanes[0], to_start=submission.course.first_runs())
                submission.lanes = [first]
        preview = Status.joined([_described(each, each.preview(rows)) for each in submissions])
        return replace(preview, quotes=quotes) if courses else preview

    if confirm:
        confirm_cost(lanes, confirm)
    with contextlib.ExitStack() as presence:
        for each in submissions:  # before any output, which may go to a file of the project
            stage(each)
            asked = [] if each.course else [*each.asked, *each.to_start]  # a course finds its own
            presence.enter_context(driving(each.project, each.reader.records.name, asked))
            if each.course:
                each.course.begin()
        return _drive(submissions, wait, progress, rows)


def _drive(
    submissions: Sequence[Submission], wait: bool, progress: Progress | None, rows: int | None
) -> Status:
    drivers = {each: Controller(each, _reporter(each, progress)) for each in submissions}
    remote = [each for each in submissions if each.remote and not each.course]
    here = [each for each in submissions if each not in remote]  # which need this process
    if len(here) > 1:
        log.info("On this machine the experiments take turns, each until its runs have ended.")
    held = (view for each in submissions for view in each.views.values() if view.held)
    began = min([time.time(), *(view.plan.created for view in held)])

    def finish(submission: Submission, wait: bool) -> None:
        policy = submission.course or Finish(submission.asked, submission.to_start, wait)
        drivers[submission].drive(FailFast(policy, since=began))

    def status(submission: Submission, is_final: bool = True) -> Status:
        found = replace(
            drivers[submission].status(rows), detached=submission in remote and not wait
        )
        return _described(submission, found, is_final)

    try:
        for submission in (*remote, *here):  # remote runs then go on meanwhile
            _announce(submission)
            finish(submission, wait=submission in here)
            submission.lanes[-1].queue.sweep(submission.reader.records)
        for submission in remote if wait else ():
            finish(submission, wait=True)
        return Status.joined([status(submission) for submission in submissions])
    except CloudrlError as error:
        live = [each.reader.records.name for each in submissions if drivers[each].has_live_jobs]
        if not live:
            raise
        # No refusal, even if that is what it was: something has been started.
        raise CloudrlError(
            f"{error}\nThe jobs go on. Follow them with `cloudrl status {live[0]} --watch`."
        ) from error
    except KeyboardInterrupt:
        if progress:
            for submission in submissions:
                progress(status(submission, is_final=False))
        raise


def _to_pay_for(submission: Submission) -> list[Lane]:
    course, first = submission.course, submission.lanes[0]
    return [replace(first, to_start=course.prospects())] if course else submission.lanes


def _described(submission: Submission, status: Status, is_final: bool = False) -> Status:
    return submission.course.describe(status, is_final) if submission.course else status


def _reporter(
    submission: Submission, progress: Progress | None
) -> Callable[[Sequence[RunView]], None]:
    return reporter(
        submission.reader, progress and (lambda status: progress(_described(submission, status)))
    )


def _announce(submission: Submission) -> None:
    if submission.course and not submission.to_start:
        return
    count, asked = len(submission.to_start), len(submission.asked)
    queues = ", ".join({lane.queue.name: 0 for lane in submission.lanes})
    what = f"starting {count} of {asked} runs on {queues}" if count else "nothing to start"
    log.info("%s: %s", submission.reader.records.name, what)
    for quote in submission.quotes:
        log.info("%s", quote)
    _announce_key(submission, "is")


def _announce_key(submission: Submission, verb: str) -> None:
    starting = (lane for lane in submission.lanes if lane.to_start)
    for notice in {key_notice(lane.settings, lane.queue, verb) for lane in starting} - {None}:
        log.info("%s", notice)

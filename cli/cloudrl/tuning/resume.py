"""Takes up the search or the rounds that an experiment has stored."""

from dataclasses import replace

from cloudrl.errors import Refused
from cloudrl.experiment.project import Project
from cloudrl.model.records import Plan
from cloudrl.state.ledger import Ledger
from cloudrl.state.status import Status
from cloudrl.state.summary import status_of
from cloudrl.submit.policies import Course
from cloudrl.submit.submission import Lane, Submission
from cloudrl.tuning.journal import stored_specification
from cloudrl.tuning.plan import with_tuner
from cloudrl.tuning.rounds import stored_runs, with_rounds


def with_course(submission: Submission, plan: Plan, parallel: int | str | None) -> Submission:
    records = submission.ledger.records
    if not plan.settings.is_search:
        return with_rounds(submission, stored_runs(records))
    if not (stored := stored_specification(records)):
        raise Refused(
            f"The store has lost the search of '{records.name}'. Give its `tune` command again."
        )
    if parallel is not None and not (str(parallel).isdigit() and int(parallel)):
        raise Refused(f"--parallel takes a number of runs, not '{parallel}'.")
    return with_tuner(submission, replace(stored, parallel=int(parallel)) if parallel else stored)


def outcome(ledger: Ledger, plan: Plan, rows: int | None) -> tuple[Status, bool]:
    """Tells what has come of them, and whether no more runs are due. It starts nothing."""
    views = ledger.read()
    lane = Lane(ledger.records, plan.owner or "", ledger.queue(plan), plan.settings, [], [])

    def stored_course() -> Course:
        submission = Submission(Project(ledger.root), ledger, views, [lane])
        course = with_course(submission, plan, None).course
        assert course
        return course

    course, runs = stored_course(), list(views.values())
    if not plan.settings.is_search:
        due = course.decide(runs).start
    elif due := course.first_runs():  # since a tuner would record what it decides
        course = stored_course()  # without the trials that it has only just thought of
    return course.describe(status_of(ledger, runs, rows), is_final=not due), not due

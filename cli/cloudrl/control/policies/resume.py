"""Takes up the search or the rounds that an experiment has stored."""

from dataclasses import replace

from cloudrl.control.policies.base import Course
from cloudrl.control.policies.rounds import stored_runs, with_rounds
from cloudrl.control.policies.search.journal import stored_specification
from cloudrl.control.policies.search.plan import with_tuner
from cloudrl.control.submission import Lane, Submission
from cloudrl.core.errors import Refused
from cloudrl.core.records import Plan
from cloudrl.spec.project import Project
from cloudrl.state.reader import StateReader
from cloudrl.state.status import Status
from cloudrl.state.summary import status_of


def with_course(submission: Submission, plan: Plan, parallel: int | str | None) -> Submission:
    records = submission.reader.records
    if not plan.settings.is_search:
        return with_rounds(submission, stored_runs(records))
    if not (stored := stored_specification(records)):
        raise Refused(
            f"The store has lost the search of '{records.name}'. Give its `tune` command again."
        )
    if parallel is not None and not (str(parallel).isdigit() and int(parallel)):
        raise Refused(f"--parallel takes a number of runs, not '{parallel}'.")
    return with_tuner(submission, replace(stored, parallel=int(parallel)) if parallel else stored)


def outcome(reader: StateReader, plan: Plan, rows: int | None) -> tuple[Status, bool]:
    """Tells what has come of them, and whether no more runs are due. It starts nothing."""
    views = reader.read()
    lane = Lane(reader.records, plan.owner or "", reader.queue(plan), plan.settings, [], [])

    def stored_course() -> Course:
        submission = Submission(Project(reader.root), reader, views, [lane])
        course = with_course(submission, plan, None).course
        assert course
        return course

    course, runs = stored_course(), list(views.values())
    if not plan.settings.is_search:
        due = course.decide(runs).start
    elif due := course.first_runs():  # since a tuner would record what it decides
        course = stored_course()  # without the trials that it has only just thought of
    return course.describe(status_of(reader, runs, rows), is_final=not due), not due

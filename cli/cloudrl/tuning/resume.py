"""Takes up the search or the rounds that an experiment has stored."""

from dataclasses import replace

from cloudrl.errors import Refused
from cloudrl.model.records import Plan
from cloudrl.submit.submission import Submission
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

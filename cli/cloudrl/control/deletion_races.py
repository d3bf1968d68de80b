"""Keeps a plan that has just been written from starting beside an `rm` or `gc` that missed it."""

from cloudrl.control.submission import Submission
from cloudrl.core.errors import Refused
from cloudrl.core.records import Plan
from cloudrl.core.store.layout import EVERY_RUN
from cloudrl.manage.deletion.gc import has_collected, stop_collecting


def secure(submission: Submission, plan: Plan) -> None:
    """Sees that the plan's runs and archives are still there. If not, it withdraws the plan."""
    records = submission.reader.records
    try:
        _check_not_removed(submission, plan)
        _restore_archives(submission, plan)
    except Refused:
        records.mark_removed(plan.id, EVERY_RUN)
        records.close(plan.id, {})
        raise


def _check_not_removed(submission: Submission, plan: Plan) -> None:
    keys = {run.key for run in plan.runs}
    if any(new.whole or not keys.isdisjoint(new.keys) for new in submission.retired.refresh()):
        raise Refused(
            f"`cloudrl rm` removed runs of '{submission.reader.records.name}' meanwhile, so these "
            "were not started. Submit again to start them over."
        )


def _restore_archives(submission: Submission, plan: Plan) -> None:
    reader, store, needed = submission.reader, submission.reader.records.store, _archives(plan)
    retired = submission.retired
    if has_collected(store, needed, retired.first_listing, retired.listing):
        stop_collecting(store, needed, retired.listing)
        staged = {each.id: each for each in submission.archives if each.id in needed}
        reader.map(lambda archive: archive.save(store), staged.values())
    submission.archives = [each for each in submission.archives if each.id not in needed]


def _archives(plan: Plan) -> set[str]:
    settings = plan.settings
    files = (file for run in plan.runs for file in run.checkpoint_files)
    named = {settings.code, settings.repository, *settings.inputs.values(), *(f[1] for f in files)}
    return {name for name in named if name and "/" not in name}

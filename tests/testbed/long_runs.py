"""Runs that are hours old, made in seconds."""

import os
from unittest import mock

from cloudrl.core.records import Claim
from cloudrl.core.store.layout import LOG, ExperimentStore
from cloudrl.core.store.manifest import RunFiles
from cloudrl.core.store.root import Store
from cloudrl.core.store.workspace import Workspace
from cloudrl.runner.outputs.mirror import Mirror
from tests.testbed.environment import JOB_KEY

MINUTES = 12
_TIMERS = 7

# Each of a runner's timers gets a clock that jumps over its pauses, and halts at each of the ages.
_FAST_CLOCK = f"""
import os, sys, threading, time, types

if any("cloudrl.runner.worker" in word for word in sys.orig_argv):
    from cloudrl.runner.monitor import schedule

    os.environ["AWS_ACCESS_KEY_ID"] = {JOB_KEY!r}
    clock, board = threading.local(), os.environ["BOARD"]

    def now():
        return getattr(clock, "now", 0)

    class Stopping(threading.Event):
        def wait(self, pause):
            before, clock.now = now(), now() + pause
            for name, age in (("long", 600), ("end", 600 + 60 * {MINUTES})):
                if before <= age < clock.now:
                    with open(f"{{board}}/{{name}}", "a") as file:
                        file.write("\\n")
                    while not (self.is_set() or os.path.exists(f"{{board}}/after-{{name}}")):
                        time.sleep(0.02)
            return super().wait(0.05 if pause >= 60 else 0)  # for the script to write more

    schedule.time = types.SimpleNamespace(monotonic=now)
    schedule.threading = types.SimpleNamespace(**{{**vars(threading), "Event": Stopping}})
"""


def late_requests(study, aws, store, *flags):
    """Ages a busy run. Returns its `submit`, and its requests in the `MINUTES` after its tenth."""
    study.script("""
        for step in range(10**9):
            print(step)
            log(step=step, reward=step)
            time.sleep(0.01)
            if step == 0:
                tell("began")
    """)
    site = study.write("../site/sitecustomize.py", _FAST_CLOCK).parent
    path = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    with mock.patch.dict(os.environ, PYTHONPATH=path):
        process = study.start("submit", "--store", store, *flags)
    study.wait_until_told("long", _TIMERS)
    study.wait_until_told("began")
    before = len(aws.requests())
    study.open("after-long")
    study.wait_until_told("end", _TIMERS)
    requests = [each for each in aws.requests()[before:] if each.access_key == JOB_KEY]
    return process, requests


def store_a_long_log(bucket, name, scratch, syncs=959, join=True):
    """Makes an experiment's waiting run one that has synced its log so often. Returns the log."""
    records = ExperimentStore(Store(f"s3://{bucket}"), "study", name)
    plan = records.plan(*records.submissions())
    (run,) = plan.runs
    records.claim(run, 1, Claim(plan.id, "job", 1, "host", plan.created))
    # In a folder first, since a bucket would take thousands of requests.
    draft = RunFiles(ExperimentStore(Store(str(scratch / "store")), "study", name), run)
    mirror, log = Mirror(draft, 1, Workspace(scratch)), scratch / "1" / LOG
    log.parent.mkdir(parents=True)
    for number in range(syncs):
        with log.open("a") as stream:
            stream.write(f"sync {number}\n" * (100 + number % 7))
        mirror.sync([LOG], join=join)
    for key in draft.backend.keys(""):
        records.backend.write(key, draft.backend.local_path(key).read_bytes())
    return log.read_text()

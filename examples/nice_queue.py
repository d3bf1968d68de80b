"""A queue that executes each run as a background process of low priority.

Another package adds it with an entry point. That package should pin cloudrl's version, since the
modules imported here are internal.

    [project.entry-points."cloudrl.queues"]
    nice = "nice_queue:NiceQueue"

`cloudrl submit --queue nice --niceness 5` then uses it. Only `start` and `poll` are required.
"""

import json
import os
import subprocess

from cloudrl.compute.queues.base import Capabilities, Handle, Poll, Queue
from cloudrl.compute.queues.bundle import bootstrap_command, job_variable, runner_bundle
from cloudrl.core.records import Plan, Run
from cloudrl.core.store.layout import ExperimentStore
from cloudrl.spec.keys import Section, key


class NiceOptions(Section):
    """The queue's own keys, each of which also becomes a flag."""

    niceness: int = key(10, "How far runs yield to other work.", "N")


class NiceQueue(Queue):
    can = Capabilities(remote=True, environment="submitter", throttles=False)
    Options = NiceOptions

    def start(self, records: ExperimentStore, plan: Plan, lock: int) -> Handle:
        records.backend.write(*runner_bundle())
        command = ["nice", "-n", str(self.description["niceness"]), *bootstrap_command()]
        for index in range(len(plan.jobs)):
            job = job_variable(records, plan, index=index)  # the runner's JobEnvironment
            subprocess.Popen(
                command,
                env=os.environ | {"CLOUDRL_JOB": json.dumps(job)},
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        return Handle({run.id for run in plan.runs})

    def poll(self, records: ExperimentStore, plan: Plan, runs: list[Run]) -> Poll:
        return Poll(ended=not runs)  # a real queue asks its scheduler about each of `runs`

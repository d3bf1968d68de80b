"""Checkpointing runs on the test Batch, while hosts, replies, S3 and the CLI fail at random.

The seed picks the faults. Each is tied to a request or to a stored checkpoint, never to the clock,
so every kind strikes however fast the machine is.
"""

import json
import random
import time
from collections import Counter
from functools import partial

from tests.testbed.chaos_runs import SCRIPT, STEPS, SUBMIT, judge
from tests.testbed.environment import JOB_KEY, USER_KEY

KINDS = (
    "host killed",
    "host killed after SIGTERM",
    "host killed in a request",
    "CLI killed submitting",
    "CLI killed waiting",
    "lost RegisterJobDefinition reply",
    "lost SubmitJob reply",
    "lost claim reply",
    "lost PutObject reply",
    "S3 error",
)

_BOTO_TRIES = 3  # a fault that lasts this long reaches cloudrl's own code
_STUCK = 180  # seconds in which no fault fires and no run ends


class BatchChaos:
    def __init__(self, study, aws, stack, *, seed, runs):
        self._study, self._aws, self._stack = study, aws, stack
        self._s3, self._batch = (aws.client(name, recorded=False) for name in ("s3", "batch"))
        self._random = random.Random(seed)
        self._runs = runs
        self._submit = (*SUBMIT, "--seeds", str(runs))
        self._injected = Counter()
        self._faults = []  # (kind, fault)
        self._ids = {}  # by seed, as are the rest
        self._pauses = {}
        self._dooms = {}  # the (attempt, step, sigterm) still to come
        self._hangs = {}

    def run(self):
        self._learn_ids()
        self._aws.configure(slots=8)
        self._doom_hosts()
        self._order_faults()
        runs = self._run_disturbed()
        for kind, fault in self._faults:
            self._injected[kind] += self._aws.fired(fault)
        return self._judge(runs)

    def _learn_ids(self):
        self._study.script(SCRIPT)
        runs = self._study.json(*self._submit, "--dry-run")["runs"]
        self._ids = {run["seed"]: run["id"] for run in runs}

    def _some_seeds(self, share):
        return self._random.sample(sorted(self._ids), max(2, round(self._runs * share)))

    def _doom_hosts(self):
        for turn, seed in enumerate(self._some_seeds(0.2)):
            steps = sorted(self._random.sample(range(1, STEPS), self._random.choice([1, 1, 2])))
            self._pauses[seed] = steps
            self._dooms[seed] = [(n, step, (turn + n) % 2 == 0) for n, step in enumerate(steps, 1)]
        self._study.write("plan.json", json.dumps(self._pauses))

    def _order_faults(self):
        aws, draw = self._aws, self._random

        def order(kind, fault):
            self._faults.append((kind, fault))

        def burst():
            return draw.randint(1, _BOTO_TRIES)

        for operation in ("RegisterJobDefinition", "SubmitJob"):
            order(f"lost {operation} reply", aws.lose_reply(operation))
        for seed in self._some_seeds(0.2):
            claim = f"state/{self._ids[seed]}.1.running"
            order("lost claim reply", aws.lose_reply("PutObject", burst(), path=claim))
        for seed in self._some_seeds(0.2):
            which = {"path": self._ids[seed], "after": draw.randint(1, 6)}
            order("lost PutObject reply", aws.lose_reply("PutObject", burst(), **which))
        for seed in self._some_seeds(0.3):
            status, code = draw.choice([(500, "InternalError"), (503, "SlowDown")])
            which = {"path": self._ids[seed], "by": JOB_KEY, "after": draw.randrange(20)}
            order("S3 error", aws.fail(None, times=burst(), status=status, code=code, **which))
        for path in ("_objects/", "plan.json"):  # what a job reads before it has a run
            error = {"status": 503, "code": "SlowDown", "times": _BOTO_TRIES}
            order("S3 error", aws.fail(None, path=path, by=JOB_KEY, **error))
        spared = sorted(self._ids.keys() - self._pauses.keys())
        for seed in draw.sample(spared, max(1, self._runs // 7)):
            # From the first look for a cancel marker to the report.
            self._hangs[seed] = aws.hang(
                None, path=self._ids[seed], by=JOB_KEY, after=draw.randrange(10)
            )

    def _run_disturbed(self):
        draw, count = self._random, max(2, self._runs // 20)
        command = (*self._submit, "--queue", "cpu", "--wait")
        kills = [
            ("PutObject", draw.randrange(4)),
            ("RegisterJobDefinition", 0),
            *((None, draw.randrange(30)) for _ in range(count)),
            *(("DescribeJobs", draw.randrange(2, 8)) for _ in range(count)),
        ]
        for operation, after in kills:
            fault = self._aws.hang(operation, by=USER_KEY, after=after)
            process = self._study.start(*command)
            # One run stays paused, so that there is something left to wait for.
            self._kill_hosts_until(partial(self._has_stopped, process, fault), spare=1)
            if process.poll() is not None:
                raise RuntimeError(f"The CLI ended by itself:\n{process.communicate()[1]}")
            process.kill()
            process.communicate()
            self._injected[f"CLI killed {'waiting' if self._arrays() else 'submitting'}"] += 1

        # To files, since nobody reads a pipe meanwhile.
        out, err = (self._study.root.parent / name for name in ("stdout", "stderr"))
        with out.open("w") as stdout, err.open("w") as stderr:
            process = self._study.start(*command, stdout=stdout, stderr=stderr)
        self._kill_hosts_until(lambda: process.poll() is not None)
        result = json.loads(out.read_text() or "{}")
        if "runs" not in result:
            raise RuntimeError(f"The CLI failed:\n{result}\n{err.read_text()}")
        # A job may outlive its run's report. The first command after that clears up.
        self._kill_hosts_until(self._jobs_have_ended)
        self._study.run("status")
        return result["runs"]

    def _has_stopped(self, process, fault):
        return process.poll() is not None or self._aws.fired(fault)

    def _jobs_have_ended(self):
        return all(array["status"] in ("SUCCEEDED", "FAILED") for array in self._arrays())

    def _kill_hosts_until(self, condition, spare=0):
        progress, deadline = None, None
        while not condition():
            jobs = self._running_jobs()
            for seed, job_id in jobs.items():
                if seed in self._hangs and self._aws.fired(self._hangs[seed]):
                    del self._hangs[seed]
                    self._aws.reclaim(job_id)
                    self._injected["host killed in a request"] += 1
                elif self._is_paused(seed) and sum(map(len, self._dooms.values())) > spare:
                    _, _, sigterm = self._dooms[seed].pop(0)
                    self._aws.reclaim(job_id, sigterm=sigterm)
                    self._injected["host killed after SIGTERM" if sigterm else "host killed"] += 1
            if progress != (jobs, self._injected.total()):
                progress, deadline = (jobs, self._injected.total()), time.monotonic() + _STUCK
            if time.monotonic() > deadline:
                raise TimeoutError(f"Stuck with the seeds {sorted(jobs)} running")
            time.sleep(0.25)

    def _arrays(self):
        queue = self._stack.config["queues"]["cpu"]["job_queue"]
        named = [{"name": "JOB_NAME", "values": ["train*"]}]
        return self._batch.list_jobs(jobQueue=queue, filters=named)["jobSummaryList"]

    def _running_jobs(self):
        """By seed. Only one submission gets as far as a job, and it has every run in order."""
        return {
            int(job["jobId"].rpartition(":")[2]) + 1: job["jobId"]
            for array in self._arrays()
            for job in self._batch.list_jobs(arrayJobId=array["jobId"])["jobSummaryList"]
        }

    def _is_paused(self, seed):
        """Whether a doomed attempt has stored the last checkpoint that it will make."""
        if not self._dooms.get(seed):
            return False
        attempt, step, _ = self._dooms[seed][0]
        try:
            manifest = self._read(f"study/train/runs/{self._ids[seed]}/{attempt}/manifest.json")
        except self._s3.exceptions.NoSuchKey:
            return False
        return f"files/step-{step:03}" in json.loads(manifest)["files"]

    def _read(self, key):
        return self._s3.get_object(Bucket=self._stack.bucket, Key=key)["Body"].read()

    def _names(self, folder):
        pages = self._s3.get_paginator("list_objects_v2").paginate(
            Bucket=self._stack.bucket, Prefix=f"{folder}/"
        )
        return [key[len(folder) + 1 :] for key in pages.search("Contents[].Key") if key]

    def _judge(self, runs):
        states = self._names("study/train/state")
        outcome = judge(self._study, runs, states, self._injected)
        problems = outcome.problems
        ends = ("running", "interrupted", "succeeded")  # a lost host is no failure of the run
        problems += [f"There is {name}" for name in states if not name.endswith(ends)]
        for seed, pauses in self._pauses.items():
            if outcome.began[seed] != pauses[-1]:
                problems.append(f"Seed {seed} resumed at {outcome.began[seed]}, after {pauses}")
        if len(self._arrays()) != 1:
            problems.append(f"Batch got {len(self._arrays())} jobs")
        problems += [f"{name} is left" for name in self._definitions_left()]
        return outcome

    def _definitions_left(self):
        active = self._batch.describe_job_definitions(status="ACTIVE")["jobDefinitions"]
        bases = {queue["job_definition"] for queue in self._stack.config["queues"].values()}
        return [
            each["jobDefinitionArn"] for each in active if each["jobDefinitionName"] not in bases
        ]

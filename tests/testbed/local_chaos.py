"""Checkpointing runs on the local queue, while runners and the CLI are killed at random moments."""

import contextlib
import json
import random
import signal
import subprocess
import time
from collections import Counter

import psutil

from cloudrl.core.store.root import Store
from tests.cli import is_alive
from tests.testbed.chaos_runs import SCRIPT, SUBMIT, judge
from tests.testbed.waiting import wait_until

KINDS = ("runner killed", "runner told to stop", "CLI killed", "CLI and runners killed")

_SEEDS_A_ROUND = 8


class LocalChaos:
    def __init__(self, study, store, *, seed, faults):
        self._study, self._store = study, store
        self._random = random.Random(seed)
        self._faults = faults
        self._injected = Counter()

    def run(self):
        self._study.script('    tell("pids", os.getpid())' + SCRIPT)
        self._study.write("plan.json", json.dumps({"step": 0.06}))
        seeds = _SEEDS_A_ROUND
        while self._injected.total() < self._faults:
            if self._disturb(self._submit(seeds)) == 0:
                seeds += _SEEDS_A_ROUND
        runs = self._study.json(*self._command(seeds))["runs"]
        states = Store(self._store).backend.keys("study/train/state")
        outcome = judge(self._study, runs, states, self._injected)
        outcome.problems += [f"The script {pid} lives on" for pid in self._orphans()]
        return outcome

    def _command(self, seeds):
        return (*SUBMIT, "--store", self._store, "--seeds", str(seeds), "--parallel", "4")

    def _submit(self, seeds):
        quiet = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
        return self._study.start(*self._command(seeds), **quiet)

    def _disturb(self, process):
        """Strikes until the submission ends, and returns its exit code."""
        cli = psutil.Process(process.pid)
        while process.poll() is None and self._injected.total() < self._faults:
            time.sleep(self._random.uniform(0, 0.8))
            if runners := cli.children():
                self._strike(process, runners)
        return process.wait()

    def _strike(self, process, runners):
        unused = [kind for kind in KINDS if not self._injected[kind]]
        kind = unused[0] if unused else self._random.choices(KINDS, [12, 6, 1, 1])[0]
        with contextlib.suppress(psutil.NoSuchProcess):
            if kind.startswith("runner"):
                number = signal.SIGKILL if kind == "runner killed" else signal.SIGTERM
                self._random.choice(runners).send_signal(number)
            else:
                process.kill()
                for runner in runners if kind == "CLI and runners killed" else ():
                    runner.kill()
                wait_until(lambda: not any(is_alive(runner.pid) for runner in runners))
            self._injected[kind] += 1

    def _orphans(self):
        for pid in filter(is_alive, self._study.told("pids")):
            with contextlib.suppress(psutil.Error):
                if "train.py" in psutil.Process(int(pid)).cmdline():  # else the number was reused
                    yield pid

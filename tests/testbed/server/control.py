"""The state of one test, and the commands that `Aws` sends to steer it."""

import traceback
from collections import defaultdict, deque
from typing import NamedTuple

from moto.moto_api._internal.models import moto_api_backend

from tests.testbed.server.batch import Batch
from tests.testbed.server.protocol import AwsError
from tests.testbed.server.scheduler import Scheduler


class Fault(NamedTuple):
    error: AwsError | None  # with none, the reply is lost


class Control:
    def __init__(self, endpoint):
        self._endpoint = endpoint
        self.problems = []
        self._start_afresh()

    def _start_afresh(self):
        self._calls = []
        self._faults = defaultdict(deque)
        self._scheduler = Scheduler(self._endpoint)
        self.batch = Batch(self._scheduler)

    def receive(self, call):
        """Records a call, and returns the fault that it is due, if any."""
        self._calls.append(call)
        faults = self._faults[call.operation]
        return faults.popleft() if faults else None

    def note_crash(self, crash):
        self.problems.append("The server crashed:\n" + "".join(traceback.format_exception(crash)))

    def requests(self, operation):
        return [
            {field: value for field, value in call._asdict().items() if field != "region"}
            for call in self._calls
            if operation in (None, call.operation)
        ]

    def add_fault(self, operation, times, error):
        self._faults[operation] += [Fault(error and AwsError(**error))] * times

    def use_engine(self, host):
        self._scheduler.use_engine(host)

    def hold(self):
        self._scheduler.hold()

    def release(self):
        self._scheduler.release()

    def configure(self, slots, speed):
        self._scheduler.configure(slots, speed)

    def reclaim(self, job_id, sigterm):
        self._scheduler.reclaim(self.batch.job(job_id), sigterm)

    def forget(self, job_id):
        self.batch.forget(job_id)

    def take_problems(self):
        problems, self.problems = self.problems, []
        return problems

    def reset(self):
        self._scheduler.close()
        moto_api_backend.reset()
        self._start_afresh()
        return self.take_problems()

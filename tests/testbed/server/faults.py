"""Trouble that a test has ordered for certain requests."""

from dataclasses import dataclass

from tests.testbed.server.protocol import AwsError


@dataclass
class Fault:
    operation: str | None
    times: int
    error: AwsError | None = None  # with none, the request works and its reply is lost
    hangs: bool = False  # the connection then stays open
    path: str = ""
    by: str | None = None
    after: int = 0
    fired: int = 0

    def strikes(self, call):
        if self.fired >= self.times or self.path not in call.path:
            return False
        if self.operation not in (None, call.operation) or self.by not in (None, call.access_key):
            return False
        if self.after:
            self.after -= 1
            return False
        self.fired += 1
        return True

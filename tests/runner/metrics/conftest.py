import pytest

from cloudrl.runner.metrics import MetricReader


class Followed:
    """A file that a test writes, and a reader that follows it."""

    def __init__(self, path):
        self.path = path
        self.warnings = []
        self.reader = MetricReader(str(path.parent), self.warnings.append)

    def write(self, content, mode="wb"):
        with self.path.open(mode) as file:
            file.write(content.encode() if isinstance(content, str) else content)
        return self

    def append(self, content):
        return self.write(content, "ab")

    def skip(self):
        self.reader.skip([self.path.name])
        return self

    def points(self, final=False):
        return [point for _, batch in self.reader.read([self.path.name], final) for point in batch]

    def read(self, final=False):
        return [point[:3] for point in self.points(final)]


@pytest.fixture(scope="session")
def follow(tmp_path_factory):
    return lambda name: Followed(tmp_path_factory.mktemp("metrics") / name)

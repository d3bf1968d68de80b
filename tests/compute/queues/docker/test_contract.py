import pytest

from tests.compute.queues.contract import Contract


class TestDocker(Contract):
    @pytest.fixture
    def keys(self, worker_image):
        return {"queue": "docker", "image": worker_image}

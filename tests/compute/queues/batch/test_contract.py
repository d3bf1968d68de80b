import pytest

from tests.compute.queues.contract import Contract


class TestBatch(Contract):
    @pytest.fixture
    def keys(self, stack, worker_image):
        return {"queue": "cpu", "image": worker_image}

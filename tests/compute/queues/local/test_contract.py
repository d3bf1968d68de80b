import pytest

from tests.compute.queues.contract import Contract


class TestLocal(Contract):
    @pytest.fixture
    def keys(self):
        return {"queue": "local"}

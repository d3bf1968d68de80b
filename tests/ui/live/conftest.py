import contextlib

import pytest

import cloudrl


@pytest.fixture
def serve(study):
    """Starts the page of the study's experiments, and gives its address."""
    with contextlib.ExitStack() as stack:
        yield (
            lambda *names, **keys: (
                stack.enter_context(cloudrl.view(*names, browser=False, **keys)).url
            )
        )

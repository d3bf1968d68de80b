import time


def wait_until(condition, *, timeout=60):
    """Returns the first true result of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"The condition was still false after {timeout} s")
        time.sleep(0.05)
    return result

import os
import signal

import psutil
import pytest

from tests.cli import is_alive, outputs
from tests.testbed.tools import require
from tests.testbed.waiting import wait_until

pytestmark = pytest.mark.slow

SCRIPT = """
    def save(*_):
        time.sleep(0.3)
        Path("screen").write_text(str(subprocess.run(["xdpyinfo"]).returncode))
        sys.exit()
    signal.signal(signal.SIGTERM, save)
    tell("displays", os.environ["DISPLAY"])
    time.sleep(600)
"""


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_each_run_has_a_display_to_its_last_moment_and_no_longer(study, how):
    for tool in ("Xvfb", "xdpyinfo"):
        require(tool, "apt-get install xvfb x11-utils")
    study.script(SCRIPT)
    process = study.start("submit", "--seeds", "2", "--parallel", "2", "--virtual-display")
    displays = study.wait_until_told("displays", 2)
    below = psutil.Process(process.pid).children(recursive=True)
    servers = [each.pid for each in below if each.name() == "Xvfb"]

    process.send_signal(how)

    assert len(set(displays)) == len(servers) == 2
    wait_until(lambda: not any(map(is_alive, servers)))
    if how == signal.SIGINT:
        study.finish(process, code=130)
        assert [outputs(run) for run in study.json("status")["runs"]] == [{"screen": "0"}] * 2


def test_without_xvfb_it_is_refused(study, monkeypatch):
    monkeypatch.setenv("PATH", os.devnull)

    error = study.json("submit", "--virtual-display", "--", "python", code=2)["error"]

    assert "apt-get install xvfb" in error

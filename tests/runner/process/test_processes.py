import os
import subprocess
import sys

from cloudrl.runner.process import processes


def test_ps_which_macos_relies_on_tells_parents_and_groups():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as child:
        assert (child.pid, os.getpid(), child.pid) in set(processes.rows_from_ps())
        assert processes.descendants()[child.pid] == child.pid


def test_files_open_for_writing_are_told_from_those_being_read(tmp_path):
    written, read = tmp_path / "written", tmp_path / "read"
    read.touch()

    with written.open("w"), read.open():
        found = processes.open_for_writing([os.getpid()])

    assert (str(written) in found, str(read) in found) == (sys.platform == "linux", False)

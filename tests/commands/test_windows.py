"""Native Windows, as far as it can be imitated: by its name, and the modules that it lacks."""

import subprocess
import sys

PROGRAM = """
import sys, click
sys.platform = "win32"
sys.modules.update(dict.fromkeys(("fcntl", "grp", "pty", "pwd", "resource", "termios", "tty")))
import cloudrl
for name in ("submit", "status", "results", "api.infra.up"):
    try:
        eval(f"cloudrl.{name}()")
    except cloudrl.Refused as error:
        print(error)
import cloudrl.__main__
"""


def test_the_command_and_the_functions_say_to_use_wsl(tmp_path):
    command = [sys.executable, "-c", PROGRAM, "submit", "--", "python", "train.py"]

    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert result.stderr.startswith("Error: cloudrl runs on Linux and macOS. On Windows, use WSL")
    assert (result.returncode, result.stdout.count("use WSL")) == (2, 4)

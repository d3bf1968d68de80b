import pytest

pytestmark = pytest.mark.slow


def timed_out(study, *command):
    """Returns the run and its log."""
    (run,) = study.json("submit", "--name", "t", "--timeout", "2s", *command, code=1)["runs"]
    assert run["state"] == "timed_out"
    return run, study.run("logs", "t").stdout


def test_a_timeout_logs_each_python_process_and_spares_their_handlers(study):
    study.script("""
        import ctypes
        for name in ("SIGUSR1", "SIGUSR2", "SIGALRM", "SIGQUIT", "SIGURG", "SIGTERM"):
            signal.signal(getattr(signal, name), lambda n, _: (tell("got", n), os._exit(1)))

        def stuck_in_c():
            print("last words")
            while True:
                ctypes.PyDLL(None).sleep(600)  # with the interpreter's lock

        def worker():
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            time.sleep(600)

        stuck_in_c() if os.fork() else worker()
    """)

    run, log = timed_out(study, "--", "sh", "-c", "python train.py --seed {seed}; true")

    assert log.count("the stack of Python process") == 2
    assert " in stuck_in_c\n" in log
    assert " in worker\n" in log
    assert study.told("got") == ["15"]
    assert run["last_lines"] == ["last words"]
    assert run["warnings"] == ["its log shows where Python was at the timeout"]


def test_a_script_that_catches_every_signal_and_one_that_is_not_python_get_only_sigterm(study):
    study.script("""
        for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
            signal.signal(number, lambda n, _: (tell("got", n), os._exit(1)))
        time.sleep(600)
    """)
    shell = "trap 'echo TERM >> \"$BOARD/shell\"; wait; exit' TERM; python train.py {seed} & wait"

    run, log = timed_out(study, "--", "sh", "-c", shell)

    assert (study.told("got"), study.told("shell")) == (["15"], ["TERM"])
    assert (log, run["warnings"]) == ("", [])


def test_a_script_that_the_request_wakes_has_not_succeeded(study):
    study.script("signal.pause()")

    _, log = timed_out(study)

    assert "in <module>" in log

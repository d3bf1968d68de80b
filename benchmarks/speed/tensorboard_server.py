"""Times TensorBoard, with its Rust data server, until it has given every run's whole curve."""

import json
import re
import subprocess
import time
import urllib.parse
import urllib.request

import psutil

from benchmarks.speed.long_curves import POINTS, SPIKE
from benchmarks.speed.measuring import peak_megabytes

_LAST_TIME = 1.7e9 + (POINTS - 1) / 100


def tensorboard(logs):
    runs = sorted(path.name for path in logs.iterdir())
    command = ["tensorboard", "--logdir", logs, "--load_fast", "true", "--host", "127.0.0.1"]
    began = time.perf_counter()
    with psutil.Popen([*command, "--port", "0"], stderr=subprocess.PIPE, text=True) as server:
        try:
            found = (re.search(r"http://127\.0\.0\.1:\d+/", line) for line in server.stderr)
            url = next(filter(None, found))[0]
            curves = _whole_curves(url, runs)
            seconds, both = time.perf_counter() - began, [server, *server.children()]
            cpu = sum(sum(each.cpu_times()[:2]) for each in both)
            peak = sum(map(peak_megabytes, both))
        finally:
            for each in (*server.children(), server):
                each.terminate()
    spikes = sum(any(point[2] == SPIKE for point in curve) for curve in curves)
    return (
        f"TensorBoard, until every curve: {seconds:.1f} s ({cpu:.1f} s of CPU), {peak:.0f} MB. "
        f"It shows the spike of {spikes:,} of {len(runs):,} runs"
    )


def _whole_curves(url, runs):
    """Asks for one curve at a time until all are whole, which costs less than asking for all."""

    def is_whole(curve):
        return curve and curve[-1][0] >= _LAST_TIME

    def ask(some):
        form = urllib.parse.urlencode({"tag": "return", "runs": some}, doseq=True).encode()
        with urllib.request.urlopen(f"{url}data/plugin/scalars/scalars_multirun", form) as reply:
            return json.load(reply)

    whole, waiting = {}, runs
    while waiting:
        if is_whole(ask(waiting[-1:]).get(waiting[-1])):
            for start in range(0, len(waiting), 64):  # as many at a time as its own page asks for
                found = ask(waiting[start : start + 64]).items()
                whole |= {run: curve for run, curve in found if is_whole(curve)}
            waiting = [run for run in waiting if run not in whole]
        else:
            time.sleep(0.4)
    return whole.values()

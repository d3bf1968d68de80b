"""The live page, on 500 runs of 100,000 points each.

The times are the server's answers, without a browser's drawing, on a busy machine. The runs' files
are links to 23 distinct ones, so the disk is not what is timed.

    The table of runs                     4.6 s
    Every curve and the verdicts          39 s, of which 27 s are CPU time
    Sorting, smoothing or another axis    0.02 to 0.08 s (median of 3)
    Zooming                               2.0 s
    A poll with nothing new               1 ms and 2 bytes
    Following two more runs               9% of a core, and 22 kB a poll
    Memory                                909 MB while scoring, and 101 MB afterwards
"""

import json
import os
import subprocess
import time
import urllib.request
from pathlib import Path

import numpy as np
import psutil

from benchmarks.speed.measuring import median, new_folder, timed
from cloudrl.core.metrics.points import Point
from cloudrl.core.store.metrics import as_lines

CONFIGURATIONS, SEEDS, POINTS, IN_A_LINE, DISTINCT = 50, 10, 100_000, 100, 23
_SETTLING = 15  # seconds, in which the server rests after scoring

# Seeds past the study's go on logging until `STOP` exists.
TRAIN = """\
step=1
echo '{"step": 1, "return": 1}' > metrics.jsonl
while test "$4" -gt 100 && ! test -e "$STOP"; do
    step=$((step + 1000))
    echo "{\\"step\\": $step, \\"return\\": $((step % 7))}" >> metrics.jsonl
    sleep 0.5
done
"""


def large_study(scratch):
    """Gives a project whose runs were real, and whose points are links to a few long curves."""
    project, rng = new_folder(scratch), np.random.default_rng(0)
    (project / "train.sh").write_text(TRAIN)
    settings = {"name": "large", "command": "sh train.sh", "env": {"STOP": str(scratch / "stop")}}
    (project / "cloudrl.yaml").write_text(json.dumps(settings))
    levels = ",".join(map(str, range(CONFIGURATIONS)))
    submit = ["cloudrl", "submit", "--json", "--seeds", str(SEEDS), "--set", f"level={levels}"]
    runs = json.loads(subprocess.run(submit, cwd=project, capture_output=True, check=True).stdout)
    for number in range(DISTINCT):
        values = np.log1p(np.arange(POINTS)) * (20 + number) + rng.normal(0, 30, POINTS)
        began = time.time()
        points = [
            Point("return", n * 10, v, began + n / 100) for n, v in enumerate(values.tolist())
        ]
        lines = (as_lines("log", points[n : n + IN_A_LINE]) for n in range(0, POINTS, IN_A_LINE))
        (scratch / f"{number}.jsonl").write_bytes(b"".join(lines))
    for number, run in enumerate(runs["runs"]):
        metrics = Path(run["path"]).parent / "1" / "metrics.jsonl"
        metrics.unlink()
        os.link(scratch / f"{number % DISTINCT}.jsonl", metrics)
    return project


class Reader:
    """Asks for the page's parts as its script does."""

    def __init__(self, url):
        self.url, self.parts = url, {}

    def ask(self, query=""):
        have = "+".join(tag for tag, _ in self.parts.values())
        with urllib.request.urlopen(f"{self.url}parts?have={have}&{query}") as reply:
            body = reply.read()
        for name, (tag, lines) in json.loads(body).items():
            earlier = self.parts.get(name, ("", []))[1]
            self.parts[name] = tag, [earlier[n] if isinstance(n, int) else n for n in lines]
        return len(body)

    def until(self, part, text):
        while self.ask() and text not in "".join(self.parts[part][1]):
            time.sleep(0.4)


def watching(scratch):
    project = large_study(scratch)
    began = time.perf_counter()
    command = ["cloudrl", "view", "--no-browser"]
    with psutil.Popen(command, cwd=project, stdout=subprocess.PIPE, text=True) as server:
        try:
            reader = Reader(server.stdout.readline().strip())
            for what, part, text in (
                ("the table of runs", "runs", "<tr id"),
                ("the first curves", "curves", "<polyline"),
                ("every curve and the verdicts", "verdicts", "<table"),
            ):
                reader.until(part, text)
                seconds, cpu = time.perf_counter() - began, sum(server.cpu_times()[:2])
                yield f"view, until {what}: {seconds:.1f} s ({cpu:.1f} s of CPU)"
            status = Path(f"/proc/{server.pid}/status").read_text()
            peak = int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
            yield f"Memory: {server.memory_info().rss / 1e6:.0f} MB, and {peak:.0f} MB at its peak"
            yield from _choosing(reader)
            yield from _with_live_runs(reader, server, project, scratch)
        finally:
            server.terminate()


def _choosing(reader):
    def answer(query):
        reader.ask()
        return timed(lambda: reader.ask(query))

    for query in ("smooth=0.1", "seeds=1", "sort=-score", "x=time"):
        yield f"Choosing {query}: {median(lambda query=query: answer(query)):.2f} s"
    yield f"Zooming, which reads every point again: {answer('zoom=0+500000'):.2f} s"
    reader.ask()
    yield f"With nothing new: {reader.ask()} bytes in {timed(reader.ask) * 1000:.0f} ms"


def _with_live_runs(reader, server, project, scratch):
    submit = ["cloudrl", "submit", "--seeds", "2", "--seed-start", "101", "--set", "level=0"]
    with subprocess.Popen(
        submit, cwd=project, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ):
        try:
            reader.until("verdicts", "yet to end")
            time.sleep(_SETTLING)
            cpu, began, sizes = sum(server.cpu_times()[:2]), time.perf_counter(), []
            for _ in range(20):
                sizes.append(reader.ask())
                time.sleep(1.5)
            share = (sum(server.cpu_times()[:2]) - cpu) / (time.perf_counter() - began)
        finally:
            (scratch / "stop").touch()
    yield f"With two live runs: {share:.0%} of a core, and {np.mean(sizes) / 1e3:.0f} kB a poll"

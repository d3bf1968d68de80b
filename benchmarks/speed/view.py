"""The live page, on 500 runs of 100,000 points each, beside TensorBoard on their event files.

The times are the servers' answers, without a browser's drawing. The runs' files are links to 50
distinct ones, so the disk is not what is timed. Each is measured once:

    Until every curve and the verdicts    3.2 s, 130 MB    TensorBoard's curves: 18 s, 195 MB
      with uneven steps                   18 s, 135 MB
      with no summaries                   32 s, 141 MB
      of 5,000 runs                       30 s, 323 MB     TensorBoard's curves: 164 s, 666 MB
      of 50 runs in a bucket              3.1 s, 162 requests, 2.1 MB
    Sorting, smoothing or another axis    0.02 to 0.35 s
    Zooming to a half, or a twentieth     0.32 s, 2.3 s
    Following two more runs               20% of a core, and 48 kB a poll
    Summarising a run                     0.15 s, or 1.0 s if each point has a line of its own

TensorBoard parses the event files as it starts. For cloudrl, `import` or the runner did so before.
With uneven steps, each score needs its run's last tenth, and each winning pair is scored again.
"""

import json
import os
import socket
import socketserver
import subprocess
import threading
import time
import urllib.parse
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil

from benchmarks.speed.batch import account
from benchmarks.speed.long_curves import LEVELS, POINTS, SEEDS, event_files, large_study
from benchmarks.speed.measuring import median, new_folder, once, peak_megabytes, timed
from benchmarks.speed.tensorboard_server import tensorboard
from cloudrl.core.metrics.points import Point
from cloudrl.core.records import Run
from cloudrl.core.store.layout import METRICS, METRICS_SUMMARY, ExperimentStore
from cloudrl.core.store.manifest import RunFiles
from cloudrl.core.store.metrics import as_lines
from cloudrl.core.store.metrics_summary import write_summary
from cloudrl.core.store.root import Store
from cloudrl.ui.live.dashboard_state import code

_SETTLING = 15  # seconds, in which the server rests after scoring
_ZOOMS = {"half": (0, 500_000), "a twentieth": (600_000, 650_000), "100 points": (1000, 2000)}


class Page:
    """Asks a server for the page's parts as its script does."""

    def __init__(self, server):
        self.began, self.server, self.parts = time.perf_counter(), server, {}
        self.url = server.stdout.readline().strip()

    @property
    def cpu(self):
        return sum(self.server.cpu_times()[:2])

    def ask(self, **choices):
        have = " ".join(tag for tag, _ in self.parts.values())
        query = urllib.parse.urlencode({"have": have, **choices})
        with urllib.request.urlopen(f"{self.url}parts?{query}") as reply:
            body = reply.read()
        for name, (tag, lines) in json.loads(body).items():
            earlier = self.parts.get(name, ("", []))[1]
            self.parts[name] = tag, [earlier[n] if isinstance(n, int) else n for n in lines]
        return len(body)

    def until(self, part, text):
        def is_shown():
            return text in "".join(self.parts.get(part, ("", []))[1])

        while not is_shown() and self.ask() and not is_shown():
            time.sleep(0.4)

    def opening(self):
        for what, part, text in (
            ("the table of runs", "runs", "<tr id"),
            ("the first curves", "curves", "<polyline"),
            ("every curve and the verdicts", "verdicts", "<table"),
        ):
            self.until(part, text)
            seconds = time.perf_counter() - self.began
            yield f"view, until {what}: {seconds:.1f} s ({self.cpu:.1f} s of CPU)"
        yield f"Memory: {peak_megabytes(self.server):.0f} MB at its peak"

    def choose(self, what, **choices):
        self.ask()
        cpu = self.cpu
        seconds = timed(lambda: self.ask(**choices))
        return f"{what}: {seconds:.2f} s ({self.cpu - cpu:.2f} s of CPU)"

    def zooming(self, task=""):
        for what, (start, end) in _ZOOMS.items():
            yield self.choose(f"Zooming to {what}", zoom=f"{code(task)}:{start}:{end}")


@contextmanager
def opened(project, *flags):
    command = ["cloudrl", "view", "--no-browser", *flags]
    with psutil.Popen(command, cwd=project, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield Page(server)
        finally:
            server.terminate()


def _report(project, *flags):
    cost = once("cloudrl", "report", *flags, cwd=project)
    took = f"{cost.seconds:.1f} s ({cost.cpu_seconds:.1f} s of CPU), {cost.megabytes:.0f} MB"
    return f"{' '.join(['report', *flags])}: {took}"


def watching(scratch):
    project = large_study(scratch)
    with opened(project) as page:
        yield from page.opening()
        for choice in ({"smooth": 0.1}, {"seeds": 1}, {"sort": "-score"}, {"x": "time"}):
            yield page.choose(f"Choosing {urllib.parse.urlencode(choice)}", **choice)
        yield from page.zooming("task0")
        page.ask()
        yield f"With nothing new: {page.ask()} bytes in {timed(page.ask) * 1000:.0f} ms"
        yield _with_live_runs(page, project)
        yield f"Memory after all that: {peak_megabytes(page.server):.0f} MB at its peak"
    yield _report(project)
    yield tensorboard(project / "logs")


def _with_live_runs(page, project):
    (project / "stop").unlink(missing_ok=True)
    submit = ["cloudrl", "submit", "--seeds", "2", "--seed-start", "101"]
    submit += ["--set", "level=0", "--set", "env=task0"]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(submit, cwd=project, **quiet):
        try:
            page.until("verdicts", "yet to end")
            time.sleep(_SETTLING)
            cpu, began, sizes = page.cpu, time.perf_counter(), []
            for _ in range(20):
                sizes.append(page.ask())
                time.sleep(1.5)
            share = (page.cpu - cpu) / (time.perf_counter() - began)
        finally:
            (project / "stop").touch()
    for seed in (101, 102):
        once("cloudrl", "rm", "large", f"seed={seed}", "--yes", cwd=project)
    return f"With two live runs: {share:.0%} of a core, and {np.mean(sizes) / 1e3:.0f} kB a poll"


def watching_episodes(scratch):
    yield "With uneven steps, so that each score needs the last tenth of its run:"
    with opened(large_study(scratch, episodes=True)) as page:
        yield from page.opening()


def watching_unsummarised(scratch):
    yield "With no summaries, as in a store of an earlier release:"
    project = large_study(scratch, summaries=False)
    with opened(project) as page:
        yield from page.opening()
    yield _report(project, "--score", "auc")


def watching_ten_times(scratch):
    yield "With 5,000 runs, on ten tasks:"
    project = large_study(scratch, tasks=10)
    with opened(project) as page:
        yield from page.opening()
    yield tensorboard(project / "logs")


@contextmanager
def _counting_bytes(endpoint):
    """Gives an endpoint that leads to this one, and a list of the sizes of what comes back."""
    address, sizes = urllib.parse.urlsplit(endpoint), []

    def relay(source, target, counted):
        with suppress(ConnectionError):
            while data := source.recv(2**16):
                counted.append(len(data))
                target.sendall(data)
        with suppress(OSError):  # it has closed already
            target.shutdown(socket.SHUT_WR)

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection((address.hostname, address.port)) as store:
                threading.Thread(target=relay, args=(self.request, store, []), daemon=True).start()
                relay(store, self.request, sizes)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}", sizes
        finally:
            server.shutdown()


def watching_a_bucket(scratch):
    yield f"With {LEVELS * SEEDS} runs in a bucket that takes 50 ms to answer:"
    project = new_folder(scratch)
    (project / "logs").symlink_to(event_files(scratch) / "logs")
    with account() as (aws, stack), _counting_bytes(aws.endpoint) as (endpoint, sizes):
        store = "--store", f"s3://{stack.bucket}"
        once("cloudrl", "import", "logs", "logs/{level}/{seed}", *store, cwd=project)
        os.environ["AWS_ENDPOINT_URL"] = endpoint
        aws.delay_s3(0.05)
        seen = [len(aws.requests()), 0]

        def traffic():
            before, seen[:] = list(seen), (len(aws.requests()), sum(sizes))
            return f"    {seen[0] - before[0]:,} requests, {(seen[1] - before[1]) / 1e6:.1f} MB"

        with opened(project, "logs", *store) as page:
            yield from (*page.opening(), traffic())
            for line in page.zooming():
                yield from (line, traffic())
        yield from (_report(project, "logs", *store), traffic())


def summarising(scratch):
    """Times what a runner adds to the end of a long run."""
    values = np.random.default_rng(0).normal(size=POINTS).tolist()
    points = [Point("return", n * 10, value, 1.7e9 + n) for n, value in enumerate(values)]
    files = RunFiles(ExperimentStore(Store(str(scratch)), "p", "e"), Run("id", 1, {}, []))
    for in_a_line in (1, 100):
        lines = (as_lines("log", points[n : n + in_a_line]) for n in range(0, POINTS, in_a_line))
        files.backend.write(files.key(f"1/{METRICS}"), b"".join(lines))
        seconds = median(lambda: timed(lambda: write_summary(files, 1), time.process_time))
        log, summary = (Path(scratch, files.key(f"1/{it}")) for it in (METRICS, METRICS_SUMMARY))
        yield (
            f"Summarising {POINTS:,} points, {in_a_line} in a line: {seconds:.2f} s of CPU, "
            f"and {summary.stat().st_size / 1e3:.0f} kB beside {log.stat().st_size / 1e3:,.0f} kB"
        )

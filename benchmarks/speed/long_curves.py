"""Makes event files of 100,000 points, and studies of many runs that hold them.

Making them takes minutes. Set BENCHMARK_DATA to a folder, and they are kept there.
"""

import json
import os
import shutil
import struct
import subprocess
from pathlib import Path

import numpy as np

from cloudrl.core.store.layout import METRICS, METRICS_SUMMARY

LEVELS, SEEDS, POINTS = 5, 10, 100_000
CONFIGURATIONS = 50
SPIKE = 10_000.0  # one point of each run

# Seeds past the study's go on logging until `STOP` exists.
TRAIN = """\
step=1
echo '{"step": 1, "return": 1}' > metrics.jsonl
while test "$CLOUDRL_SEED" -gt 100 && ! test -e "$STOP"; do
    step=$((step + 1000))
    echo "{\\"step\\": $step, \\"return\\": $((step % 7))}" >> metrics.jsonl
    sleep 0.5
done
"""


def _kept(scratch, name, make):
    folder = Path(os.environ.get("BENCHMARK_DATA") or scratch) / name
    if not (folder / "done").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        make(folder)
        (folder / "done").touch()
    return folder


def _cloudrl(*words, cwd):
    return subprocess.run(["cloudrl", *words], cwd=cwd, capture_output=True, check=True).stdout


def _checksums(rows):
    """Returns the masked CRC-32C of each row of bytes. TensorBoard's writer would take an hour."""
    table = np.arange(256, dtype=np.uint32)
    for _ in range(8):
        table = (table >> 1) ^ ((table & 1) * np.uint32(0x82F63B78))
    crc = np.full(len(rows), 0xFFFFFFFF, np.uint32)
    for column in rows.T:
        crc = table[(crc ^ column) & 0xFF] ^ (crc >> 8)
    return ((~crc >> 15 | ~crc << 17) + np.uint32(0xA282EAD8)).view(np.uint8).reshape(-1, 4)


def _event_file(steps, values):
    """Encodes scalars as PyTorch's SummaryWriter does."""
    from tensorboard.compat.proto.event_pb2 import Event

    event, by_size = Event(), {}
    scalar = event.summary.value.add(tag="return")
    for number, (event.step, scalar.simple_value) in enumerate(zip(steps, values, strict=True)):
        event.wall_time = 1.7e9 + number / 100
        data = event.SerializeToString()
        by_size.setdefault(len(data), []).append(data)
    for size, alike in by_size.items():  # which grows with the step
        rows = np.frombuffer(b"".join(alike), np.uint8).reshape(-1, size)
        sizes = np.tile(np.frombuffer(struct.pack("<Q", size), np.uint8), (len(rows), 1))
        yield np.hstack([sizes, _checksums(sizes), rows, _checksums(rows)]).tobytes()


def event_files(scratch, episodes=False):
    """Gives a project with distinct logs in logs/LEVEL/SEED, which it has imported.

    With `episodes` the steps are uneven, so that runs are scored over their last tenth.
    """

    def make(folder):
        rng = np.random.default_rng(0)
        for level, seed in np.ndindex(LEVELS, SEEDS):
            steps = np.cumsum(rng.integers(1, 20, POINTS) if episodes else np.full(POINTS, 10))
            values = np.log1p(np.arange(POINTS)) * (20 + 5 * level) + rng.normal(0, 30, POINTS)
            values[rng.integers(POINTS // 2)] = SPIKE
            (run := folder / f"logs/{level}/{seed}").mkdir(parents=True)
            data = b"".join(_event_file(steps.tolist(), values.tolist()))
            (run / "events.out.tfevents.1700000000.host").write_bytes(data)
        _cloudrl("import", "logs", "logs/{level}/{seed}", cwd=folder)

    return _kept(scratch, "episodes" if episodes else "events", make)


def large_study(scratch, tasks=1, episodes=False, summaries=True):
    """Gives a project of 500 runs on each task, with the same runs' event files in `logs`.

    The runs were real. Their points and summaries are links to those that `import` stored.
    """
    source = event_files(scratch, episodes)

    def make(project):
        (project / "train.sh").write_text(TRAIN)
        settings = {"name": "large", "command": "sh train.sh", "env": {"STOP": f"{project}/stop"}}
        (project / "cloudrl.yaml").write_text(json.dumps(settings))
        (project / ".cloudrlignore").write_text("logs\ndone\nstop\n")
        levels = ",".join(map(str, range(CONFIGURATIONS)))
        envs = ",".join(f"task{number}" for number in range(tasks))
        grid = "--seeds", str(SEEDS), "--set", f"level={levels}", "--set", f"env={envs}"
        imported = {
            (run["params"]["level"], run["seed"]): Path(run["path"]).parent / "1"
            for run in json.loads(_cloudrl("status", "--json", cwd=source))["runs"]
        }
        for run in json.loads(_cloudrl("submit", "--json", *grid, cwd=project))["runs"]:
            level, seed = run["params"]["level"] % LEVELS, run["seed"] % SEEDS
            attempt = Path(run["path"]).parent / "1"
            (attempt / METRICS).unlink()
            for name in (METRICS, METRICS_SUMMARY) if summaries else (METRICS,):
                os.link(imported[level, seed] / name, attempt / name)
            logs = project / "logs" / run["id"]
            shutil.copytree(source / f"logs/{level}/{seed}", logs, copy_function=os.link)

    return _kept(scratch, f"{source.name}-{tasks}{'' if summaries else '-bare'}", make)

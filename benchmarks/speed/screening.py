"""What looking for secrets adds to taking and storing a snapshot.

It runs in process, in turns with no screen, and takes the best of 9. With 5 secrets:

    5,903 source files of 91 MB  1.7 s   19% longer  19% more CPU time
    221 MB of text               0.61 s  11% longer  36% more
    200 MB of weights            0.51 s  2% longer   2% more
"""

import hashlib
import os
import shutil
import sysconfig
import time
from pathlib import Path

from benchmarks.speed.measuring import new_folder, timed
from cloudrl.core.store.root import Store
from cloudrl.spec.snapshot.archive import snapshot_code
from cloudrl.spec.snapshot.sensitive import Screen

SECRETS = [(f"KEY_{n}", hashlib.sha1(bytes([n])).hexdigest()) for n in range(5)]


class NoScreen(Screen):
    def by_name(self, name, path):
        return None

    def by_content(self, name, chunks):
        return None


def screening(scratch):
    def seconds(project, kind):
        store, screen = new_folder(scratch), kind(project, SECRETS)
        began = time.process_time()
        spent = timed(lambda: snapshot_code(project, screen=screen).save(Store(str(store))))
        of_cpus = time.process_time() - began
        shutil.rmtree(store)
        return spent, of_cpus

    for title, fill in {"source": _source, "text": _text, "weights": _weights}.items():
        fill(project := new_folder(scratch))
        sizes = [path.stat().st_size for path in project.rglob("*") if path.is_file()]
        turns = [(*seconds(project, NoScreen), *seconds(project, Screen)) for _ in range(9)]
        without, cpu_without, screened, cpu = map(min, zip(*turns, strict=True))
        yield (
            f"A snapshot of {len(sizes):,} files of {title}, {sum(sizes) / 1e6:.0f} MB, with "
            f"{len(SECRETS)} secrets: {screened:.2f} s, {screened / without - 1:+.0%} to screen; "
            f"{cpu:.2f} s of CPU time, {cpu / cpu_without - 1:+.0%}"
        )
        shutil.rmtree(project)


def _source(project):
    installed, compiled = Path(sysconfig.get_path("purelib")), ("*.pyc", "*.so*")
    for name in ("numpy", "scipy", "pandas", "botocore"):
        shutil.copytree(installed / name, project / name, ignore=shutil.ignore_patterns(*compiled))


def _text(project):
    row = '{{"prompt": "What is {0} times seven?", "answer": "It is {1}.", "reward": 0.{0}}}\n'
    rows = "".join(row.format(n, n * 7) for n in range(250_000))
    for number in range(10):
        (project / f"part{number}.jsonl").write_text(rows)


def _weights(project):
    for number in range(10):
        (project / f"shard{number}.bin").write_bytes(os.urandom(20_000_000))

"""What looking for secrets adds to taking and storing a snapshot."""

import hashlib
import os
import shutil
import sysconfig
from pathlib import Path

from benchmarks.speed.measuring import new_folder, timed
from cloudrl.snapshot.archive import snapshot_code
from cloudrl.snapshot.sensitive import Screen
from cloudrl.store.root import Store

SECRETS = [(f"KEY_{n}", hashlib.sha1(bytes([n])).hexdigest()) for n in range(5)]


class NoScreen(Screen):
    def by_name(self, name, path):
        return None

    def by_content(self, name, chunks):
        return None


def screening(scratch):
    def seconds(project, kind):
        store, screen = new_folder(scratch), kind(project, SECRETS)
        spent = timed(lambda: snapshot_code(project, screen=screen).save(Store(str(store))))
        shutil.rmtree(store)
        return spent

    for title, fill in {"source": _source, "text": _text, "weights": _weights}.items():
        fill(project := new_folder(scratch))
        sizes = [path.stat().st_size for path in project.rglob("*") if path.is_file()]
        turns = [(seconds(project, NoScreen), seconds(project, Screen)) for _ in range(9)]
        without, screened = map(min, zip(*turns, strict=True))
        yield (
            f"A snapshot of {len(sizes):,} files of {title}, {sum(sizes) / 1e6:.0f} MB, with "
            f"{len(SECRETS)} secrets: {screened:.2f} s, {screened / without - 1:+.0%} for screening"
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

"""A full disk loses no score, and decides no search."""

import json
import os
import resource
import shutil
import subprocess
import sys
import textwrap

import pytest

from cloudrl.core.records import Run
from cloudrl.core.store.layout import METRICS, ExperimentStore
from cloudrl.core.store.manifest import RunFiles
from cloudrl.core.store.root import Store
from cloudrl.core.store.workspace import Workspace
from cloudrl.runner.outputs.full_disk import Appender
from cloudrl.runner.outputs.mirror import Mirror

_FILL = "cat /dev/zero > $BOARD/disk/other 2> /dev/null"
_USE_ALL_INODES = "touch $(seq -f $BOARD/disk/other%g 300) 2> /dev/null"


def on_a_small_disk(study, program):
    """Runs a program with a `store` on a file system of its own. Returns what it prints."""
    mounted = "mkdir $BOARD/disk && mount -t tmpfs -o size=2m,nr_inodes=300 tmpfs $BOARD/disk"
    mounted += ' && exec "$@"'
    command = ["unshare", "-rm", "sh", "-c", mounted, "sh", sys.executable, "-c"]
    if not shutil.which("unshare") or subprocess.call(["unshare", "-rm", "true"]):
        pytest.skip("no small file system can be mounted here")
    start = "import cloudrl, json, os\nstore = os.environ['BOARD'] + '/disk/store'\n"
    start += "def make_room(): os.system('rm $BOARD/disk/other*')\n"
    return json.loads(subprocess.check_output([*command, start + textwrap.dedent(program)]))


def cut_off(path):
    """Gives an appender that had room for only half of its first line."""
    appender, limits = Appender(path), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (3, limits[1]))
    try:
        appender.write(b"first\n")
        appender.write(b"second\n")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert appender.error
    return appender


def test_what_found_no_room_is_written_later_and_once(tmp_path):
    appender = cut_off(tmp_path / "points")

    appender.write(b"third\n")

    assert ((tmp_path / "points").read_text(), appender.error) == ("first\nsecond\nthird\n", None)


def test_or_it_goes_straight_to_a_bucket(tmp_path):
    files = RunFiles(ExperimentStore(Store(f"{tmp_path}/store"), "p", "e"), Run("r", 1, {}, []))
    (tmp_path / "1").mkdir()
    appender, mirror = cut_off(tmp_path / "1" / METRICS), Mirror(files, 1, Workspace(tmp_path))
    mirror.sync([METRICS])

    mirror.append(METRICS, bytes(appender.backlog))

    assert b"".join(files.chunks(files.manifest(1)[METRICS], 0)) == b"first\nsecond\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fill", "command"),
    [
        (_FILL, "resume()"),
        (_FILL, "status()"),
        (_FILL, "submit(command=['sh', 'train.sh'], store=store, checkpoints=saved)"),
        pytest.param(_USE_ALL_INODES, "resume()", marks=pytest.mark.long),
    ],
)
def test_a_run_that_ended_on_a_full_disk_is_read_again_and_not_trained_again(study, fill, command):
    study.write("metrics.jsonl", '{"step": 9, "reward": 500}\n')
    study.write(
        "train.sh",
        f"""
        echo >> {os.environ["BOARD"]}/trained
        echo '{{"step": 1, "reward": 7}}' >> metrics.jsonl; echo weights > step_1.pt
        {fill}; echo done
        """,
    )

    complaint, run, points = on_a_small_disk(
        study,
        """
        saved = {"glob": "step_*.pt"}
        try:
            cloudrl.submit(command=["sh", "train.sh"], store=store, checkpoints=saved)
        except cloudrl.CloudrlError as error:
            complaint = str(error)
        make_room()
        (run,) = cloudrl.COMMAND.runs
        print(json.dumps([complaint, vars(run), cloudrl.results(points=True)]))
        """.replace("COMMAND", command),
    )

    assert "`cloudrl resume train` records it" in complaint
    assert (run["state"], run["metrics"], study.told("trained")) == (
        "succeeded",
        {"reward": 7},
        [""],
    )
    assert [(each["path"], each["score"]) for each in run["checkpoints"]] == [("step_1.pt", 7)]
    assert [point["value"] for point in points] == [7]


@pytest.mark.long
def test_a_search_does_not_pick_without_a_trial_that_failed_on_a_full_disk(study):
    study.write(
        "train.sh",
        f"""
        if [ $2 = 2 ] && [ ! -e $BOARD/cured ]; then
            rm -f $BOARD/disk/other; head -c 200000 /dev/zero > $BOARD/disk/spare
            {_FILL}; rm $BOARD/disk/spare; exit 1
        fi
        echo "{{\\"step\\": 1, \\"reward\\": $2}}" > metrics.jsonl
        """,
    )

    problem, pick = on_a_small_disk(
        study,
        """
        keys = dict(command=["sh", "train.sh"], store=store, grid={"x": [1, 2]}, parallel=1)
        keys |= dict(budget=2, seeds=1, confirm=1)
        problem = cloudrl.tune(**keys).problem
        make_room()
        open(os.environ["BOARD"] + "/cured", "w")
        print(json.dumps([problem, cloudrl.tune(**keys).best.params]))
        """,
    )

    assert "the disk was full" in problem
    assert pick == {"x": 2}

"""A run's panel on the live page. Its commands are pasted into a shell."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

import cloudrl
from tests.ui.live.client import run_names, shown

pytestmark = pytest.mark.slow

TRAIN = """
    if "--load" not in sys.argv:
        for step, score in ((100, 9), (200, 1)):
            log(step=step, episodic_return=score)
            Path(f"model_{step}.pt").write_text(f"seed {seed} at {step}")
    tell("trained", seed)
    sys.exit(seed == 2 and not is_open("mended"))
"""
EVALUATE = """
    import os, sys
    open(os.environ["BOARD"] + "/evaluated", "a").write(open(sys.argv[1]).read() + "\\n")
"""


def commands(url, run):
    found = re.findall(r"<b>(\w+).*?<pre>(.*?)</pre>", shown(url, "run", run=run), re.DOTALL)
    return {title: re.sub("</?span>", "", text) for title, text in found}


def paste(study, command):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    shell = ["sh", "-c", command]
    subprocess.run(shell, cwd=study.root, env=os.environ | {"PATH": path}, check=True)


@pytest.mark.long
@pytest.mark.parametrize("kind", ["study", "folder", "bucket"])
def test_its_commands_work_as_they_are_shown(study, serve, request, kind):
    study.script(TRAIN)
    study.write("evaluate.py", EVALUATE)
    file = {"name": "paper", "command": "python train.py", "checkpoints": {"glob": "*.pt"}}
    file |= {"stages": {"train": {"seeds": 2}}} if kind == "study" else {"seeds": 2}
    study.write("cloudrl.yaml", json.dumps(file))
    store = None if kind == "study" else str(study.root.parent / "ada's $store")
    store = f"s3://{request.getfixturevalue('stack').bucket}/x" if kind == "bucket" else store
    cloudrl.submit(store=store)
    if store:  # which a command would now mean, unless it names its store
        cloudrl.submit(seeds=[7])
    url = serve("paper", store=store)
    good, failed = (commands(url, run) for run in run_names(url, sort="seed"))
    before = len(study.told("trained"))
    assert "Resume" not in good

    study.open("mended")
    for command in (good["Reproduce"], failed["Resume"], good["Evaluate"], good["Fetch"]):
        paste(study, command)

    assert study.told("trained")[before:] == ["1", "2"]
    assert study.told("evaluated") == ["seed 1 at 100"]
    assert len(list(study.root.glob("cloudrl-results/**/model_200.pt"))) == 1


@pytest.mark.long
def test_it_has_the_checkpoints_the_parent_and_a_command_to_copy(study, serve, page):
    study.script(TRAIN)
    study.write("play.py", EVALUATE)
    (trained,) = cloudrl.submit(seeds=1, checkpoints={"glob": "*.pt"}).runs
    (child,) = cloudrl.evaluate("train", "python play.py {checkpoint}").runs
    url = serve("train-eval")
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.goto(url)

    page.locator("tr[data-run]").click()
    expect(page.locator("#origin")).to_contain_text("It started from model_100.pt of its parent")
    page.locator("#origin").get_by_text(f"train {trained.id[:8]}").click()

    expect(page.locator("#origin")).to_have_text("python train.py --seed 1")
    expect(page.locator("#checkpoints td")).to_have_text(
        ["model_100.pt", "100", "9", "model_200.pt", "200", "1"]
    )
    page.get_by_text("Reproduce · Evaluate").click()
    page.get_by_label("Copy the command: Evaluate").click()
    expect(page.locator("#told")).to_have_text("Copied.")
    copied = page.evaluate("navigator.clipboard.readText()")
    assert copied.startswith(f"cloudrl evaluate train {trained.id} --store ")
    assert copied.endswith(" -- python play.py '{checkpoint}'")

    cloudrl.submit(seeds=1, checkpoints={"glob": "*.pt"}, reset=True)
    shown(serve("train-eval"), "run", "since been trained further", run=f"train-eval.{child.id}")


@pytest.mark.long
def test_the_reader_picks_a_nodes_log(study, serve, page):
    study.script("print(*range(200), 'this is', os.environ['NODE_RANK'], sep='\\n')")
    cloudrl.submit(seeds=1, nodes=2, cpus=0.1)
    page.goto(serve())
    page.locator("tr[data-run]").click()
    log = page.locator("#log")
    expect(log).to_contain_text("this is\n0")
    log.evaluate("log => { log.scrollTop = 0; }")

    page.get_by_label("Node").select_option("1")

    expect(log).to_contain_text("this is\n1")

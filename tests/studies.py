"""A small study, for the tests of the commands that look at one."""

import json

TRAINER = """
    import importlib
    flags = dict(zip(sys.argv[2::2], sys.argv[3::2]))
    level = importlib.import_module(sys.argv[1]).LEVEL + seed % 7 - float(flags.get("--lr", 0))
    print("training", seed)
    tell("train")
    if is_open("hold") and seed > 1:
        wait_for("go")
    for step in range(1, 13):
        log(step=step, episodic_return=level * step / 12, loss=1 / step + seed)
    Path("model.pt").write_text(str(level))
    sys.exit(is_open("fail") and seed == 2)
"""

EVALUATOR = """
    import json, sys
    print("testing")
    with open("metrics.jsonl", "w") as file:
        for step in range(3):
            level = float(open(sys.argv[1]).read())
            print(json.dumps({"step": step, "episodic_return": level + step}), file=file)
"""

SEARCH = """
  search:
    tune: {budget: 2, space: {lr: [0.1, 0.2]}}"""

FILE = """
project: study
name: paper
parallel: 4
variants:
  A: {{command: python train.py a}}
  B: {{command: python train.py b}}
stages:{search}
  train:
    seeds: {seeds}{pick}
  test:
    each: train
    command: python eval.py {{checkpoint}}
"""


def write_study(study, seeds=2, search=False, more=""):
    """Writes `paper`, with the variants A and B, which read a.py and b.py."""
    study.script(TRAINER)
    study.write("eval.py", EVALUATOR)
    study.write("a.py", "LEVEL = 10\n")
    study.write("b.py", "LEVEL = 50\n")
    tuning = {"search": SEARCH, "pick": "\n    pick: search"}
    parts = tuning if search else dict.fromkeys(tuning, "")
    study.write("cloudrl.yaml", FILE.format(seeds=seeds, **parts) + more)


def edit(study, old, new):
    path = study.root / "cloudrl.yaml"
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def write_gated_study(study):
    """Writes `paper`, whose one training run tells "began" and waits for "go"."""
    study.script("""
        tell("began")
        wait_for("go")
        log(step=1, reward=seed)
        Path("model.pt").write_text("")
    """)
    stages = {"train": {"seeds": 1}, "test": {"each": "train", "params": {"load": "{checkpoint}"}}}
    file = {"name": "paper", "command": "python train.py", "stages": stages}
    study.write("cloudrl.yaml", json.dumps(file))

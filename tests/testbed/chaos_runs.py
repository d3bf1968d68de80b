"""The runs that the chaos tests disturb, and what each must come to whatever happens."""

import hashlib
from collections import Counter, defaultdict
from dataclasses import dataclass

from tests.cli import outputs

STEPS = 12
SUBMIT = ("submit", "--json", "--sync-every", "0.3", "--checkpoints", "model_*.pt")

# A hash chain that resumes from its latest step, so any wrong restore changes the digest.
SCRIPT = f"""
    import hashlib

    # Where each doomed attempt waits for its host to die, and how long a step takes.
    plan = json.loads(Path("plan.json").read_text())
    pauses = plan.get(str(seed), [])
    latest = max(Path().glob("step-*"), default=None)
    began, digest = (int(latest.name[5:]), latest.read_text()) if latest else (0, str(seed))
    for step in range(began + 1, {STEPS} + 1):
        digest = hashlib.sha256(f"{{digest}} {{step}}".encode()).hexdigest()
        log(step=step, reward=int(digest[:8], 16))
        older = list(Path().glob("step-*"))
        for name in (f"model_{{step}}.pt", f"step-{{step:03}}"):
            Path("draft").write_text(digest)
            Path("draft").replace(name)
        for path in older:
            path.unlink()
        time.sleep(0.04 if pauses else plan.get("step", 0))
        if pauses[attempt - 1 : attempt] == [step]:
            time.sleep(3600)
    for path in [Path("draft"), *sorted(Path().glob("step-*"))[:-1]]:  # a killed attempt's
        path.unlink(missing_ok=True)
    Path("result").write_text(digest)
    Path("began").write_text(str(began))
"""


@dataclass
class Outcome:
    injected: Counter  # by kind, the faults that really struck
    succeeded: int
    attempts: int
    began: dict[int, int]  # by seed, the step at which the last attempt began
    problems: list[str]

    @property
    def resumed(self):
        return sum(step > 0 for step in self.began.values())


def judge(study, runs, state_names, injected):
    """Checks each run's one success, result, points and best checkpoint, as `pull` gives them."""
    ends = defaultdict(list)
    for name in state_names:
        id_, attempt, mark = name.split(".")
        if mark == "succeeded":
            ends[id_].append(int(attempt))
    pulled = {run["id"]: outputs(run) for run in study.json("pull", "--to", "../pulled")["runs"]}
    problems, began = [], {}
    for run in runs:
        seed, files = run["seed"], pulled.get(run["id"], {})
        digests = _digests(seed)
        best = max(digests, key=lambda step: digests[step][:8])
        rows = (row.split(",") for row in files.get("metrics.csv", "").splitlines()[1:])
        facts = {
            "state": (run["state"], "succeeded"),
            "successes": (ends[run["id"]], [run["attempts"]]),
            "result": (files.get("files/result"), digests[STEPS]),
            "steps": (
                [n for n in files if n.startswith("files/step-")],
                [f"files/step-{STEPS:03}"],
            ),
            "points": (
                [(int(step), float(value)) for _, step, value, _ in rows],
                [(step, int(digest[:8], 16)) for step, digest in digests.items()],
            ),
            "best": ([each["path"] for each in run["checkpoints"][:1]], [f"model_{best}.pt"]),
            "best's content": (files.get(f"files/model_{best}.pt"), digests[best]),
        }
        wrong = (f"{name} {got}, not {due}" for name, (got, due) in facts.items() if got != due)
        problems += [f"Seed {seed} has the {fact}" for fact in wrong]
        began[seed] = int(files.get("files/began", 0))
    succeeded = sum(run["state"] == "succeeded" for run in runs)
    return Outcome(injected, succeeded, sum(run["attempts"] for run in runs), began, problems)


def _digests(seed):
    digests, digest = {}, str(seed)
    for step in range(1, STEPS + 1):
        digests[step] = digest = hashlib.sha256(f"{digest} {step}".encode()).hexdigest()
    return digests

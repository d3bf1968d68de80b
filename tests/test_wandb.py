"""What a script that uses Weights & Biases gets, and where its key never goes."""

import json
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.cli import outputs
from tests.testbed.waiting import wait_until

pytestmark = pytest.mark.slow

KEY = "5e9714e1" * 5
SEES = "Path('seen').write_text(json.dumps({k: v for k, v in os.environ.items() if 'WANDB' in k}))"


def seen(result):
    return [json.loads(outputs(run)["seen"]) for run in result["runs"]]


@pytest.fixture
def netrc(tmp_path, monkeypatch):
    def log_in(host):
        (tmp_path / "netrc").write_text(f"machine {host}\n  login user\n  password {KEY}\n")
        monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))

    return log_in


def test_the_real_client_gets_its_id_group_and_tags_and_stores_no_key(study):
    study.write("key.txt", KEY)
    study.script("""
        import wandb
        with wandb.init() as run:
            print(os.environ["WANDB_API_KEY"])
            has_id = run.id == os.environ["WANDB_RUN_ID"]
            told = [has_id, run.project, run.group, run.name, run.tags]
        Path("seen").write_text(json.dumps(told))
    """)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Start"]):
        subprocess.run([*git, *arguments], check=True, capture_output=True)
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], text=True)[:7]
    flags = ("--wandb-project", "lab", "--wandb-tags", "a,b c", "--wandb-mode", "offline")

    result = study.json("submit", "--set", "lr=0.1", "--wandb-key-file", "key.txt", *flags)

    tags = ["a", "b c", f"git-{commit}"]
    assert seen(result) == [[True, "lab", "train,lr=0.1", "train,lr=0.1,seed=1", tags]]
    stored = filter(Path.is_file, Path(".cloudrl").rglob("*"))
    assert [path for path in stored if KEY.encode() in path.read_bytes()] == []


def test_an_id_lasts_over_attempts_and_is_new_after_a_reset(study, monkeypatch):
    monkeypatch.setenv("WANDB_RUN_ID", "exported-long-ago")
    study.script("tell(f'id{seed}', os.environ['WANDB_RUN_ID']); sys.exit(attempt == 1)")
    study.run("submit", "--seeds", "2", code=1)
    study.run("resume")
    study.run("submit", "--reset", code=1)

    first, resumed, reset = study.told("id1")

    assert first == resumed
    assert len({first, reset, study.told("id2")[0], "exported-long-ago"}) == 4


@pytest.mark.parametrize(
    "source", ["api.wandb.ai", "api.forge.coreweave.com", "own", "env", "file"]
)
def test_the_key_is_found_and_hidden(study, netrc, monkeypatch, source):
    study.script("print(os.environ['WANDB_API_KEY'][::-1], os.environ['WANDB_API_KEY'])")
    flags = ("--wandb-key-file", "../key") if source == "file" else ()
    study.write("../key", f"\ufeff{KEY}\r\n")
    netrc("127.0.0.1:9" if source == "own" else source)
    if source == "own":
        monkeypatch.setenv("WANDB_BASE_URL", "http://127.0.0.1:9")
    if source == "env":
        monkeypatch.setenv("WANDB_API_KEY", KEY)

    study.run("submit", *flags)

    assert study.run("logs").stdout == f"{KEY[::-1]} ***\n"


def test_no_login_matters_only_when_wandb_is_asked_for(study, monkeypatch):
    monkeypatch.delenv("WANDB_MODE")
    study.script(SEES)

    assert "wandb login" in study.json("submit", "--wandb-project", "lab", code=2)["error"]
    assert "WANDB_API_KEY" not in seen(study.json("submit"))[0]


def test_a_key_is_refused_as_a_plain_variable(study):
    study.script("pass")

    result = study.run("submit", "--env", f"WANDB_API_KEY={KEY}", code=2)

    assert ("--secret" in result.stderr, KEY in result.stderr) == (True, False)


@pytest.mark.parametrize("queue", ["docker", "cpu"])
def test_the_key_reaches_a_container_and_shows_nowhere(
    study, aws, stack, worker_image, netrc, queue
):
    netrc("api.wandb.ai")
    study.script("""
        key = os.environ["WANDB_API_KEY"]
        print("reversed", key[::-1], "plain", key)
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(key))
        time.sleep(600)
    """)
    flags = ("--queue", queue, "--image", worker_image, "--sync-every", "0.5")
    shown = [study.run("submit", *flags, "--dry-run")]
    process = study.start("submit", *flags, "--wait", "--debug")
    wait_until(lambda: list(study.root.glob(".cloudrl/_recent/*")))
    wait_until(lambda: KEY[::-1] in study.start("logs").communicate()[0])
    command_lines = [each.info["cmdline"] for each in psutil.process_iter(["cmdline"])]

    shown += [study.run("cancel", "train", "--json"), study.finish(process, code=1)]

    shown += [study.run(*each) for each in (["status", "--json"], ["logs"], ["pull"], ["doctor"])]
    s3 = aws.client("s3", recorded=False)
    keys = [each["Key"] for each in s3.list_objects_v2(Bucket=stack.bucket).get("Contents", [])]
    stored = [s3.get_object(Bucket=stack.bucket, Key=key)["Body"].read() for key in keys]
    stored += [path.read_bytes() for path in study.root.rglob("*") if path.is_file()]
    requests = [each for each in aws.requests() if each.operation != "PutParameter"]
    everything = repr([shown, stored, requests, command_lines])
    assert KEY[::-1] in everything
    assert KEY not in everything

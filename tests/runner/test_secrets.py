"""A secret stays hidden, however a script spells it."""

import html
import json
import re
import shlex
import subprocess
from urllib.parse import quote, urlencode
from xml.sax import saxutils

import pytest

from cloudrl.runner.process.log import Log
from cloudrl.runner.secrets import Secrets
from tests.cli import outputs

SECRETS = [
    "MARKone/MARKtwo+=",
    "MARKone\nMARKtwo-line\n",
    "MARK'one\" \\MARK",
    "MARKé世MARK",
    "MARK$ &<'MARK",
]
SPELLINGS = [
    str,
    repr,
    json.dumps,
    shlex.quote,
    quote,
    html.escape,
    saxutils.escape,
    ascii,
    re.escape,
    lambda text: repr(text.encode()),
    lambda text: repr(json.dumps({"key": text})),
    lambda text: json.dumps(repr({"it's": text})),
    lambda text: urlencode({"key": text}),
]


@pytest.mark.parametrize("secret", SECRETS)
def test_no_spelling_reaches_the_log_even_byte_by_byte(tmp_path, secret):
    log = Log(tmp_path / "log", Secrets([secret]))

    for spell in SPELLINGS:
        for byte in f"before {spell(secret)} after\n".encode():
            log.write(bytes([byte]))
    log.note(f"cannot read {secret}")
    log.close()

    text = (tmp_path / "log").read_text()
    assert "MARK" not in text
    assert text.count("before") == text.count("after") == len(SPELLINGS)


@pytest.mark.parametrize("command", ["export -p", 'printf %q "$KEY"', 'set -x; : "$KEY"'])
def test_nor_does_one_of_a_shell(command):
    secret = "MARK$ \"(&!'/+=MARK"

    shown = subprocess.check_output(
        ["bash", "-c", command], env={"KEY": secret}, stderr=subprocess.STDOUT
    )

    assert b"MARK" in shown
    assert b"MARK" not in Secrets([secret]).redact(shown)


def test_it_is_hidden_in_a_metrics_name_and_the_output_that_holds_it_is_named(study, monkeypatch):
    monkeypatch.setenv("TOKEN", "sentinel/8d1f")
    study.script("""
        log(step=1, **{"latency?key=" + os.environ["TOKEN"]: 2})
        Path("clean.txt").write_text("nothing")
        Path("config.yaml").write_text("key: " + os.environ["TOKEN"])
    """)

    result = study.run("submit", "--json", "--secret", "TOKEN")

    (run,) = json.loads(result.stdout)["runs"]
    assert run["metrics"] == {"latency?key=***": 2}
    assert "a secret is in its output config.yaml, metrics.jsonl," in run["warnings"][0]
    assert "config.yaml" in result.stderr
    study.run("pull")
    (table,) = study.root.glob("cloudrl-results/*/*/metrics.csv")
    assert "sentinel" not in result.stdout + result.stderr + table.read_text()


def test_a_checkpoint_with_one_in_its_name_is_kept_and_not_listed(study, monkeypatch):
    monkeypatch.setenv("TOKEN", "sentinel8d1f")
    study.script("log(step=1, reward=1); Path(os.environ['TOKEN'] + '.pt').write_text('w')")

    result = study.run("submit", "--json", "--secret", "TOKEN", "--checkpoints", "*.pt")

    (run,) = json.loads(result.stdout)["runs"]
    assert "sentinel" not in result.stdout + result.stderr
    assert "a secret is in its output ***.pt," in run["warnings"][0]
    assert "sentinel8d1f.pt" in outputs(run)

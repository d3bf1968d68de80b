"""Whatever `--command` ends with, the script gets its seed."""

import os
import subprocess

import pytest

from cloudrl import api
from cloudrl.core.errors import Refused
from cloudrl.integrations.cleanrl.command import around_the_seed


@pytest.fixture
def bash(tmp_path):
    """Runs a line with the seed 7. Returns its exit code, and the arguments that ppo.py got."""
    python = tmp_path / "python"
    python.write_text('#!/bin/sh\n[ "$1" != ppo.py ] || printf "%s\\n" "$@" > got\nexit $FAIL')
    python.chmod(0o755)

    def run(line):
        line = " --seed 7".join(around_the_seed(line))
        env = {"PATH": f"{tmp_path}:{os.defpath}"}
        done = subprocess.run(["bash", "-c", line], cwd=tmp_path, env=env, input=b"")
        return done.returncode, (tmp_path / "got").read_text().splitlines()[1:]

    return run


@pytest.mark.parametrize(
    "line",
    [
        "python ppo.py --x # it's a note",
        "python ppo.py --x #--track",
        "python ppo.py --x\n# a note\n\n",
        "python ppo.py --x;",
        "python ppo.py --x ; # a note",
        "python ppo.py --x &",
        "python ppo.py --x & wait",
        "python ppo.py --x \\",
        "python ppo.py --x\\\n",
        "python ppo.py \\\n  --x \\\n  # --y",
        "python ppo.py --x|tee log",
        "python ppo.py --x 2>&1 |\n  sed s/a/b/ | /usr/bin/tee log.py",
        "python ppo.py --x |& cat > log",
        "python ppo.py --x && cp got kept.py; echo done",
        "python ppo.py --x\necho done",
        "yes | python ppo.py --x | grep nothing",
        "python prepare.py && python ppo.py --x || true",
        "(cd . && python ppo.py --x) > log",
        "{ python ppo.py --x; }",
        "if true; then python ppo.py --x; else echo no; fi",
        "python ppo.py --x <<'END'\nit's # text\nEND",
    ],
)
def test_the_script_gets_the_seed(bash, line):
    assert bash(line) == (0, ["--x", "--seed", "7"])


@pytest.mark.parametrize(
    "line",
    [
        *("% | tee log", "% | cat | cat; # a note", "% &", "yes | % | cat", "(% | tee log)"),
        *("(cd . && %) 2>&1 | tee log", "(%) | tee log", "{ %; } | tee log", "{ % | tee log; }"),
    ],
)
def test_a_script_that_fails_fails_the_run(bash, line):
    assert bash(line.replace("%", "FAIL=3 python ppo.py")) == (3, ["--seed", "7"])


@pytest.mark.parametrize(
    "line",
    [
        "  python ppo.py  --x \n",
        "python ppo.py --tag a#b '# c' \"; #\" \\# \\; \\\\",
        "python ppo.py ${#HOME} $# ${HOME#/} $((16#ff)) $'it\\'s #'",
        'python ppo.py "$(echo ")" | cat; echo \' # \')" `echo a | cat` <(echo a; echo b)',
        "python ppo.py $(echo a # it's\n)",
        "python ppo.py > log 2>&1",
        "python ppo.py &> >(tee log)",
        "# first\npython prepare.py # it's quick\npython ppo.py \\\n --x",
        "cat > note <<END\nit's\nEND\npython ppo.py",
        "a=(1 2); yes | python ppo.py",
        "python prepare.py & python prepare.py; env python ppo.py",
    ],
)
def test_a_line_that_needs_no_help_is_kept_to_the_letter_and_so_are_its_ids(bash, line):
    assert around_the_seed(line) == (line.rstrip(), "")
    assert bash(line)[1][-2:] == ["--seed", "7"]


def test_a_pipe_between_two_scripts_says_which_gets_the_seed(caplog):
    assert around_the_seed("python a.py | python b.py") == ("python a.py | python b.py", "")
    assert "--seed goes to `python b.py`" in caplog.text


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("python ppo.py |", r"ends with \|"),
        ("python ppo.py && # later", "ends with &&"),
        ("python ppo.py >", "ends with >"),
        ("python ppo.py 'a", "a ' is never closed"),
        ('python ppo.py "$(a', r"a \$\( is never closed"),
        ("# python ppo.py", "nothing to run"),
    ],
)
def test_a_line_that_cannot_run_is_refused(line, problem):
    with pytest.raises(Refused, match=problem):
        around_the_seed(line)


@pytest.mark.parametrize(
    ("ending", "words"),
    [
        ("# it's a note", []),
        ("--x #--track", ["--x"]),
        ("--x; # a note", ["--x"]),
        ("--x &", ["--x"]),
        ("--x \\", ["--x"]),
        ("--x \\\n", ["--x"]),
        ("\\\n --x # one\n --y # two\n", ["--x", "--y"]),
        ("--color #fff a#b a&b '# c' \";\"", ["--color", "#fff", "a#b", "a&b", "# c", ";"]),
        ("\\# \\\\ \\;", ["#", "\\", ";"]),
    ],
)
def test_benchmark_which_has_no_shell(study, ending, words):
    study.script("pass")

    (run,) = api.cleanrl.benchmark(f"python train.py {ending}", ["A-v1"], num_seeds=1).runs

    assert run.command[2:] == [*words, "--env-id", "A-v1", "--seed", "1"]

"""What cannot work gets exit code 2 and one message, and starts nothing."""

import json

import pytest


def refusal(study, *arguments):
    result = study.run("submit", "--json", *arguments, code=2)
    message = json.loads(result.stdout)["error"]
    assert result.stderr == f"Error: {message}\n"
    assert not (study.root / ".cloudrl").exists()
    return message


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--timeout", "soon"], "--timeout: 'soon' is not a duration"),
        (["--", "pyhton", "train.py"], "'pyhton' was not found"),
        (["--", "python train.py"], "Leave out the quotes"),
        (["--", "python", "trian.py"], "Did you mean 'train.py'?"),
        (["--", "./train.py"], "chmod +x ./train.py"),
        (["--secret", "NO_SUCH_TOKEN"], "NO_SUCH_TOKEN is not set"),
        (["--input", "data=nowhere"], "no files at"),
        (["--gpus", "1", "--env", "A=b"], "GPU"),
        (["--reuse", "--reset"], "only one"),
        (["--sedes", "2"], "--seeds"),
        (["missing.yaml"], "Cannot read missing.yaml"),
    ],
)
@pytest.mark.slow
def test_bad_arguments(study, monkeypatch, arguments, expected):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    study.script("pass")

    assert expected in refusal(study, *arguments)


def test_no_command(study):
    assert "There is no command to run" in refusal(study)


def test_an_unknown_key(study):
    study.write("cloudrl.yaml", "command: python train.py\n\nretrys: 2\n")

    assert "line 3: unknown key 'retrys'. Did you mean 'retries'?" in refusal(study)


def test_an_ignored_script(study):
    study.script("pass")
    study.write(".cloudrlignore", "train.py")

    assert "not part of the project's code" in refusal(study)


def test_missing_credentials(study, monkeypatch):
    study.script("pass")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")

    assert "No AWS credentials were found. Run `aws configure`" in refusal(study, "--queue", "gpu")


def test_a_missing_region(study, monkeypatch):
    study.script("pass")
    monkeypatch.delenv("AWS_DEFAULT_REGION")

    assert "AWS_DEFAULT_REGION" in refusal(study, "--queue", "gpu")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (
            ["--queue", "gpuu"],
            "Did you mean 'gpu'? The queues are: local, docker, ray, slurm, cpu, gpu.",
        ),
        (["--queue", "gpu", "--parallel", "2"], "maximum vCPUs"),
        (["--queue", "gpu", "--store", "here"], "--store s3://"),
        (["--queue", "gpu", "--stack", "prod"], "no stack 'prod'"),
        (["--queue", "cloudrl-dev-gpu"], "Give --image"),
        (["--store", "s3://no-such-bucket"], "no bucket 'no-such-bucket'"),
        (["--input", "data=s3://datasets/nothing"], "nothing at"),
    ],
)
def test_what_aws_could_not_run(study, aws, stack, arguments, expected):
    study.script("pass")
    aws.client("s3", recorded=False).create_bucket(Bucket="datasets")
    for action in ("s3:GetObject", "s3:ListBucket", "ssm:GetParameter"):
        stack.also_allow(action, "*")

    assert expected in refusal(study, *arguments)
    reads = ("Describe", "Get", "Head", "List")
    assert all(request.operation.startswith(reads) for request in aws.requests())


def test_a_traceback_only_under_debug(study):
    assert "Traceback" in study.run("submit", "--debug", code=1).stderr


def test_a_script_named_from_a_subfolder(study):
    study.script("pass")
    study.write("v2/train.py", "")

    error = study.json("submit", "--", "python", "-u", "train.py", cwd=study.root / "v2", code=2)

    assert "Write v2/train.py in place of train.py" in error["error"]

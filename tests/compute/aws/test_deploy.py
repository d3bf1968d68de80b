"""What `cloudrl infra` does before Pulumi starts."""

import json
import os
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def _own_state(aws, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))


def test_without_the_pulumi_cli_it_says_how_to_get_it(study, monkeypatch):
    monkeypatch.setenv("PATH", os.devnull)

    assert "brew install pulumi" in study.run("infra", "up", code=2).stderr
    study.run("infra", "export", "terraform")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["up", "--set", "queues.cpu.instanceTypes=[c7g,c7i]"], "one architecture"),
        (["up", "--set", "subnetIds=[subnet-0]"], "there is no subnet-0"),
        (["preview", "--stack", "../x"], "cannot name a stack"),
        (["destroy", "--yes"], "no stack 'dev' for account"),
    ],
)
def test_refusals_leave_nothing(study, aws, pulumi_cli, tmp_path, arguments, expected):
    assert expected in study.run("infra", *arguments, code=2).stderr
    assert not (tmp_path / "data").exists()


def test_the_region_follows_the_one_order(study, monkeypatch):
    def exported(*flags):
        study.run("infra", "export", "terraform", *flags)
        return json.loads(Path("terraform/main.tf.json").read_text())["provider"]["aws"]["region"]

    monkeypatch.delenv("AWS_DEFAULT_REGION")
    monkeypatch.setenv("AWS_REGION", "us-west-1")
    assert exported() == "us-west-1"
    study.write("cloudrl.yaml", "region: eu-north-1")
    assert exported() == "eu-north-1"


def test_export_overwrites_only_its_own_file(study):
    study.run("infra", "export", "ours")
    study.run("infra", "export", "ours")
    study.write("theirs/main.tf.json", "{}")

    assert "did not write it" in study.run("infra", "export", "theirs", code=2).stderr


@pytest.mark.parametrize(
    "region",
    [
        "af-south-1",
        *(
            pytest.param(region, marks=pytest.mark.long)
            for region in ("eu-north-1", "ap-southeast-3", "us-west-1")
        ),
    ],
)
def test_the_defaults_ask_only_for_what_a_region_offers(study, aws, region):
    study.run("infra", "export", "terraform", "--region", region)

    resources = json.loads(Path("terraform/main.tf.json").read_text())["resource"]
    offers = aws.client("ec2", region=region).describe_instance_type_offerings()
    families = {each["InstanceType"].split(".")[0] for each in offers["InstanceTypeOfferings"]}
    environments = resources["aws_batch_compute_environment"].values()
    assert len(environments) >= 4
    assert all(set(e["compute_resources"]["instance_type"]) <= families for e in environments)

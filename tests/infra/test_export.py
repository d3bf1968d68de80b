import json

import pulumi_aws as aws
import pytest

from cloudrl_infra.export.recording import record
from cloudrl_infra.export.terraform import terraform_json
from cloudrl_infra.settings import Settings


def test_options_and_references_are_carried_over(account):
    document = terraform_json(Settings(tags={"CostCentre": "rl"}), account(kept_bucket=True))

    environment = document["resource"]["aws_batch_compute_environment"]["cloudrl-gpu-spot"]
    assert environment["lifecycle"]["ignore_changes"] == ["compute_resources[0].desired_vcpus"]
    assert "aws_route.cloudrl-network" in environment["depends_on"]
    hosts = environment["compute_resources"]
    assert (
        hosts["launch_template"]["version"] == "${aws_launch_template.cloudrl-gpu.latest_version}"
    )
    assert (json.dumps(hosts["max_vcpus"]), hosts["tags"]["CostCentre"]) == ("256", "rl")
    assert [each["to"] for each in document["import"]] == ["aws_s3_bucket.cloudrl-store"]
    assert "<<ref" not in json.dumps(document)


def test_users_text_is_no_template(account):
    settings = Settings.parse({"budget": {"monthlyUsd": 1, "emails": ["${a}%{b}@example.com"]}})

    assert "$${a}%%{b}@example.com" in json.dumps(terraform_json(settings, account()))


def test_computing_with_an_output_is_an_error():
    def program():
        aws.ec2.RouteTable("routes", vpc_id=aws.ec2.Vpc("vpc").id.apply(str.upper))
        return {}

    with pytest.raises(Exception, match="vpcId is computed from an output"):
        record(program)

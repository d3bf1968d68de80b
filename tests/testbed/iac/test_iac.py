import json
import subprocess

import psutil
import pytest

from tests.testbed.iac import installation

PROGRAM = """
import pulumi
import pulumi_aws as aws

config = pulumi.Config()
template = aws.ec2.LaunchTemplate(
    "hosts",
    name="hosts",
    metadata_options={"http_tokens": config.require("tokens")},
    block_device_mappings=[{"device_name": "/dev/xvda", "ebs": {"volume_size": 100}}],
)
aws.ecr.Repository(
    "images", name="kept", opts=pulumi.ResourceOptions(import_="kept", retain_on_delete=True)
)
pulumi.export("version", template.latest_version)
"""


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "project"
    folder.mkdir()
    return folder


@pytest.mark.long
def test_pulumi_makes_imports_updates_and_destroys(pulumi_cli, aws, project):
    (project / "Pulumi.yaml").write_text("name: test\nruntime: python\n")
    (project / "__main__.py").write_text(PROGRAM)
    ec2, ecr = aws.client("ec2"), aws.client("ecr")
    ecr.create_repository(repositoryName="kept")
    pulumi_cli(project, "stack", "init", "dev")

    def up(tokens, *flags):
        pulumi_cli(project, "up", "--yes", "--skip-preview", f"--config=tokens={tokens}", *flags)
        return json.loads(pulumi_cli(project, "stack", "output", "--json"))

    assert up("optional") == {"version": 1}
    assert up("optional", "--expect-no-changes") == {"version": 1}
    assert up("required") == {"version": 2}
    with pytest.raises(pytest.fail.Exception, match=r"http_tokens to be one of .* got never"):
        up("never")
    pulumi_cli(project, "destroy", "--yes", "--skip-preview")

    assert ec2.describe_launch_templates()["LaunchTemplates"] == []
    assert [each["repositoryName"] for each in ecr.describe_repositories()["repositories"]] == [
        "kept"
    ]
    assert _providers_calling(aws.endpoint) == []


@pytest.mark.slow
def test_the_stand_in_refuses_to_run_without_the_server(tmp_path):
    launcher = installation.stand_in_plugin(tmp_path) / installation.PLUGIN
    result = subprocess.run([launcher], env={}, input="", capture_output=True, text=True)
    assert result.returncode == 1
    assert "AWS_ENDPOINT_URL must be on 127.0.0.1" in result.stderr


@pytest.mark.long
def test_tofu_applies_a_configuration_that_knows_nothing_of_the_server(tofu, aws, project):
    configuration = {
        "terraform": {
            "required_providers": {"aws": {"source": "hashicorp/aws", "version": "~> 6.0"}}
        },
        "provider": {"aws": {"region": "us-east-1"}},
        "resource": {"aws_s3_bucket": {"runs": {"bucket": "runs", "tags": {"team": "rl"}}}},
    }
    (project / "main.tf.json").write_text(json.dumps(configuration))
    tofu(project, "init")
    tofu(project, "apply", "-auto-approve")
    tags = aws.client("s3").get_bucket_tagging(Bucket="runs")["TagSet"]
    assert tags == [{"Key": "team", "Value": "rl"}]


def _providers_calling(endpoint):
    return [
        process
        for process in psutil.process_iter(["name", "environ"])
        if process.info["name"].startswith("terraform-prov")
        and (process.info["environ"] or {}).get("AWS_ENDPOINT_URL") == endpoint
    ]

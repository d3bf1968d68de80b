"""`cloudrl infra`, through the real Pulumi engine, against the test server."""

import json

import pytest

pytestmark = pytest.mark.timeout(1200)  # the provider waits a fixed time for many resources


def test_the_infra_command_keeps_data_and_takes_it_back_until_told_to_delete(
    aws, study, pulumi_cli, tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    s3, ec2 = aws.client("s3"), aws.client("ec2")
    subnet = ec2.describe_subnets()["Subnets"][0]["SubnetId"]
    study.write("lab.yaml", f"subnetIds: [{subnet}]\nqueues:\n  gpu: {{enabled: no}}\n")
    small = ("--config", "lab.yaml", "--set", "queues.cpu.enabled=false")

    assert "to create" in study.run("infra", "preview", *small).stderr
    assert s3.list_buckets()["Buckets"] == []
    outputs = json.loads(study.run("infra", "up", "--json", *small).stdout)
    assert outputs["queues"] == ["graviton", "graviton-on-demand"]
    assert f"bucket: {outputs['bucket']}\n" in study.run("infra", "outputs").stdout
    result = {"Bucket": outputs["bucket"], "Key": "result"}
    s3.put_object(**result, Body=b"precious")

    with monkeypatch.context() as other_machine:
        other_machine.setenv("XDG_DATA_HOME", str(tmp_path / "elsewhere"))
        assert "its state is not here" in study.run("infra", "up", code=2).stderr
        (state,) = tmp_path.glob("data/cloudrl/*/*/dev")
        other_machine.setenv("PULUMI_BACKEND_URL", state.as_uri())
        assert "Give them with --config" in study.run("infra", "up", code=2).stderr

    assert "Add --yes" in study.run("infra", "destroy", code=2).stderr
    study.run("infra", "destroy", "--yes")
    assert aws.client("batch").describe_compute_environments()["computeEnvironments"] == []

    changed = ("--set", "tags.team=rl", "--set", "deleteDataOnDestroy=true")
    assert "needs one more `up`" in study.run("infra", "up", *changed).stderr
    assert s3.get_object(**result)["Body"].read() == b"precious"

    study.run("infra", "up")
    assert {"Key": "team", "Value": "rl"} in s3.get_bucket_tagging(Bucket=result["Bucket"])[
        "TagSet"
    ]
    assert "DELETES" in study.run("infra", "destroy", code=2).stderr
    study.run("infra", "destroy", "--yes")
    assert s3.list_buckets()["Buckets"] == []
    assert aws.client("ecr").describe_repositories()["repositories"] == []

from tests.testbed import permissions
from tests.testbed.aws import Request
from tests.testbed.environment import JOB_KEY, TEST_KEY, USER_KEY

READ = {
    "Statement": [{"Effect": "Allow", "Action": ["s3:GetObject"], "Resource": ["*:::b/ours/*"]}]
}


def test_each_request_is_held_to_its_makers_policy():
    requests = [
        Request(USER_KEY, "s3", "HeadObject", "/b/ours/x", None),
        Request(USER_KEY, "s3", "CopyObject", "/b/y", {"CopySource": "b/theirs/x"}),
        Request(USER_KEY, "ec2", "DescribeVpcs", "/", None),
        Request(JOB_KEY, "s3", "DeleteObjects", "/b", {"Keys": ["ours/x"]}),
        Request(TEST_KEY, "iam", "DeleteRole", "/", None),
    ]

    assert permissions.denied(requests, [READ], []) == [
        "The job may not s3:DeleteObject on arn:aws:s3:::b/ours/x",
        "The researcher may not ec2:DescribeVpcs on *",
        "The researcher may not s3:GetObject on arn:aws:s3:::b/theirs/x",
        "The researcher may not s3:PutObject on arn:aws:s3:::b/y",
    ]

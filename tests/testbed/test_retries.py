import pytest

from tests.testbed.server.retries import should_retry

FAILURE = {"statusReason": "Essential container in task exited", "container": {"exitCode": 137}}


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ([], True),
        ([{"onReason": "*", "action": "EXIT"}], False),
        ([{"onExitCode": "13*", "action": "exit"}], False),
        ([{"onExitCode": "13", "action": "EXIT"}], True),
        ([{"onExitCode": "137", "onStatusReason": "Host EC2*", "action": "EXIT"}], True),
        ([{"onExitCode": "137", "action": "RETRY"}, {"onReason": "*", "action": "EXIT"}], True),
    ],
)
def test_the_first_matching_rule_decides_and_no_match_retries(rules, expected):
    assert should_retry({"attempts": 2, "evaluateOnExit": rules}, [FAILURE]) is expected


def test_attempts_include_the_first():
    assert not should_retry({}, [FAILURE])
    assert not should_retry({"attempts": 2}, [FAILURE, FAILURE])

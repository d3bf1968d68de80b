"""A pytest plugin that fails skipped tests in CI, where a skip would pass unnoticed."""

import os

import pytest

from tests.testbed.tools import NO_BUILD


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _fail_if_skipped((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _fail_if_skipped((yield))


def _fail_if_skipped(report):
    if os.environ.get("CI") and report.skipped and not hasattr(report, "wasxfail"):
        _path, _line, reason = report.longrepr
        if NO_BUILD not in reason:
            report.outcome = "failed"
            report.longrepr = f"A skip is a failure in CI. {reason}"
    return report

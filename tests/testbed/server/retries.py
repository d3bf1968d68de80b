"""Batch's retry strategy."""


def should_retry(strategy, attempts):
    """Whether a job runs again, given its attempts as DescribeJobs shows them, the last failed."""
    if len(attempts) >= strategy.get("attempts", 1):
        return False
    container = attempts[-1]["container"]
    facts = {
        "onExitCode": str(container.get("exitCode", "")),
        "onReason": container.get("reason", ""),
        "onStatusReason": attempts[-1]["statusReason"],
    }
    for rule in strategy.get("evaluateOnExit", []):
        if all(matches(rule[key], fact) for key, fact in facts.items() if key in rule):
            return rule["action"].upper() == "RETRY"
    return True


def matches(pattern, text):
    """Batch's globs know one wildcard, a last `*`."""
    return text.startswith(pattern[:-1]) if pattern.endswith("*") else text == pattern

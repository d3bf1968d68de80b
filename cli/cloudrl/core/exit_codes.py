"""How a job's runner ends. The last two are verdicts, after which another try would be in vain."""

TRY_AGAIN = 1
RUN_FAILED = 90  # or timed out, or was cancelled; the store has its report
CANNOT_WORK = 91

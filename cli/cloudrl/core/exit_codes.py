"""The exit codes of a job's runner. A queue tries the job again only after the first."""

TRY_AGAIN = 1
RUN_FAILED = 90  # or timed out, or was cancelled; the store has its report
CANNOT_WORK = 91

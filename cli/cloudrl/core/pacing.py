"""The seconds between a runner's requests to a bucket, which are a real share of its cost."""

LONG_RUN = 600  # from this age on, an attempt is polled and synced less often
POLL_EVERY = 10  # it looks for a cancel, and stores its progress
LATE_POLL_EVERY = 60
LATE_SYNC_EVERY = 180

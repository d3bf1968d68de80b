"""moto, with Batch's jobs and job definitions replaced by ones that behave as on AWS.

    gateway -> moto
            -> batch -> scheduler -> attempt -> container

One lock guards all state, moto's too, which also makes S3's conditional writes atomic.
"""

import threading

CONTROL_PATH = "/_testbed/"
UNRECORDED_KEY = "unrecorded"

# Notified whenever an attempt ends.
lock = threading.Condition()

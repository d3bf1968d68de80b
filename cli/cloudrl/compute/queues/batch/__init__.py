"""The queues of AWS Batch."""

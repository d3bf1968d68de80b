"""Marks the notes of a report that are no caveat."""


class Remark(str):
    """A note on how a report was made, which neither withholds nor weakens a verdict."""

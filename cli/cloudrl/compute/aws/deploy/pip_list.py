"""Answers `python -m pip list --format json`, with which Pulumi finds its plugins.

It is run in pip's place where there is none, as in an environment that uv made.
"""

import json
from importlib.metadata import distributions

if __name__ == "__main__":
    packages = [
        {"name": each.name, "version": each.version, "location": str(each.locate_file(""))}
        for each in distributions()
    ]
    print(json.dumps(packages))

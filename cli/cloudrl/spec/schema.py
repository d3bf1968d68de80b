"""A JSON Schema of cloudrl.yaml, for editors. It checks shapes; `submit` checks the rest."""

from typing import Any

from cloudrl.spec.experiment import Experiment


def schema(spec: type[Experiment]) -> dict[str, Any]:
    whole = spec.model_json_schema()
    for section in (whole, *whole["$defs"].values()):
        for entry in section["properties"].values():
            entry.pop("title", None)
    keys = whole["properties"]
    keys |= {key.replace("_", "-"): entry for key, entry in keys.items()}
    del whole["required"]  # flags can give anything
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **whole,
        "title": "cloudrl.yaml",
    }

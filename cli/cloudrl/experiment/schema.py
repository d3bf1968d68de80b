"""A JSON Schema of cloudrl.yaml, for editors. It checks shapes; `submit` checks the rest."""

from collections.abc import Mapping
from typing import Any

from cloudrl.experiment.spec import Experiment


def schema(descriptions: Mapping[str, str]) -> dict[str, Any]:
    whole = Experiment.model_json_schema()
    for section in (whole, *whole["$defs"].values()):
        for key, entry in section["properties"].items():
            entry.pop("title", None)
            if key in descriptions and section.get("title") in ("Experiment", "Resources"):
                entry["description"] = descriptions[key]
    keys = whole["properties"]
    keys |= {key.replace("_", "-"): entry for key, entry in keys.items()}
    del whole["required"]  # flags can give anything
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **whole,
        "title": "cloudrl.yaml",
    }

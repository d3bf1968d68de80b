"""A JSON Schema of cloudrl.yaml, for editors. It checks shapes; `submit` checks the rest."""

from typing import Any

from cloudrl.experiment.spec import Experiment


def schema(spec: type[Experiment]) -> dict[str, Any]:
    whole = spec.model_json_schema()
    helps = {name: key.help for name, key, _ in spec.declared()}
    for section in (whole, *whole["$defs"].values()):
        for name, entry in section["properties"].items():
            entry.pop("title", None)
            if name in helps and section.get("title") in ("Experiment", "Resources"):
                entry["description"] = helps[name]
    keys = whole["properties"]
    keys |= {key.replace("_", "-"): entry for key, entry in keys.items()}
    del whole["required"]  # flags can give anything
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **whole,
        "title": "cloudrl.yaml",
    }

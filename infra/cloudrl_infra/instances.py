"""What an EC2 instance type's name says about it."""

import re
from typing import Literal

Architecture = Literal["amd64", "arm64"]

# Batch's Amazon Linux 2023 images do not run on these.
_UNSUPPORTED = {
    "a1": "the AL2023 image does not run on A1; use c7g or m7g",
    "g4ad": "Batch's GPU image needs NVIDIA, and this has AMD; use g4dn",
    **dict.fromkeys(
        ("g5g", "p6e-gb200", "p6e-gb300"), "Batch's GPU image does not run on Arm; use g5 or g6"
    ),
    **dict.fromkeys(
        ("g2", "g3", "g3s", "p2", "p3", "p3dn"),
        "the AL2023 NVIDIA image has no driver for it; use g4dn, g5, g6 or p4d",
    ),
}


def family(instance_type: str) -> str:
    return instance_type.partition(".")[0]


def architecture(instance_type: str) -> Architecture:
    return "arm64" if re.match(r"[a-z]+\d+g", instance_type) else "amd64"


def has_gpu(instance_type: str) -> bool:
    return re.match(r"(g|gr|p)\d", instance_type) is not None


def check_together(instance_types: list[str]) -> list[str]:
    """Raises ValueError unless one compute environment can hold them all."""
    for name in instance_types:
        if not re.fullmatch(r"[a-z]+\d[a-z\d-]*(\.[a-z\d-]+)?", name):
            raise ValueError(f"'{name}' is neither a family, like g5, nor a type, like g5.xlarge")
        if re.match(r"t\d|mac\d", name):
            raise ValueError(f"{name} cannot be used: Batch has no burstable or Mac hosts; use m6i")
        if family(name) in _UNSUPPORTED:
            raise ValueError(f"{name} cannot be used: {_UNSUPPORTED[family(name)]}")
    first = instance_types[0]
    for name in instance_types:
        if architecture(name) != architecture(first):
            raise ValueError(
                f"{first} is {architecture(first)} and {name} is {architecture(name)}, "
                "but a queue has one architecture; make two queues"
            )
        if has_gpu(name) != has_gpu(first):
            raise ValueError(f"only one of {first} and {name} has a GPU; make two queues")
    return instance_types

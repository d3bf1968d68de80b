"""What the components have in common."""

from typing import Any

import pulumi

Tags = dict[str, str]


class Component(pulumi.ComponentResource):
    def __init__(self, name: str, opts: pulumi.ResourceOptions | None) -> None:
        super().__init__(f"cloudrl:index:{type(self).__name__}", name, None, opts)

    def child(self, **options: Any) -> pulumi.ResourceOptions:
        return pulumi.ResourceOptions(parent=self, **options)

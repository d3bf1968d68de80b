"""The stack, for people who have the wheel and neither a checkout nor a Pulumi account."""

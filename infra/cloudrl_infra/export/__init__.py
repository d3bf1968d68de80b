"""The same components, as Terraform JSON."""

"""A stand-in for Pulumi's `aws` plugin, for machines that cannot download it.

Like the real one, it forwards to terraform-provider-aws:

    engine -> servicer -> resource -> provider -> terraform-provider-aws

It has no auto-naming and no invokes, takes only the region from the provider's config, and forgets
a resource whose creation failed halfway.
"""

"""Lists, writes and deletes SSM parameters, which hold stacks' settings and runs' secrets."""

from cloudrl.core import aws

_NAMES_PER_DELETE = 10


def names_under(folder: str, region: str | None, action: str) -> list[str]:
    """Lists the parameters whose names begin with `folder`. `action` words a failure."""
    # Not GetParametersByPath: the right to call that would open every stack's secrets.
    with aws.attempting(action):
        pages = aws.client("ssm", region).get_paginator("describe_parameters")
        below = [{"Key": "Name", "Option": "BeginsWith", "Values": [folder]}]
        found = pages.paginate(ParameterFilters=below, PaginationConfig={"PageSize": 50})
        return list(found.search("Parameters[].Name"))


def put_secret(name: str, value: str, region: str) -> None:
    ssm = aws.client("ssm", region)
    with aws.attempting(f"store the secret {name}"):
        ssm.put_parameter(Name=name, Value=value, Type="SecureString", Overwrite=True)


def delete(names: list[str], region: str, action: str) -> None:
    for first in range(0, len(names), _NAMES_PER_DELETE):
        with aws.attempting(action):
            aws.client("ssm", region).delete_parameters(Names=names[first:][:_NAMES_PER_DELETE])

import json

import click

from cloudrl import api


@click.command()
def schema() -> None:
    """Print a JSON Schema of cloudrl.yaml, for your editor.

    \b
    Example:
      cloudrl schema > cloudrl.schema.json
    """
    click.echo(json.dumps(api.schema(), indent=2))

import json

import click

from cloudrl import api


@click.command()
def schema() -> None:
    """Print a JSON Schema of cloudrl.yaml, for your editor.

    To use it, begin cloudrl.yaml with `# yaml-language-server: $schema=cloudrl.schema.json`.

    \b
    Example:
      cloudrl schema > cloudrl.schema.json
    """
    click.echo(json.dumps(api.schema(), indent=2))

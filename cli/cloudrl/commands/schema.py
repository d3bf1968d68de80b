import json

import click

from cloudrl.commands.submit import submit


@click.command()
def schema() -> None:
    """Print a JSON Schema of cloudrl.yaml, for your editor.

    \b
    Example:
      cloudrl schema > cloudrl.schema.json
    """
    from cloudrl.experiment import schema

    options = (each for each in submit.params if isinstance(each, click.Option))
    helps = {str(each.name): str(each.help) for each in options if each.name != "build"}
    click.echo(json.dumps(schema.schema(helps), indent=2))

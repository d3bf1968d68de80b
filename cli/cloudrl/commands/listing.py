import click

from cloudrl.commands import options


@click.command("list")
@options.json_option
@options.where_options
def list_experiments(as_json: bool, **where: str | None) -> None:
    """List the project's experiments, the latest last.

    \b
    Example:
      cloudrl list --stack prod
    """
    from dataclasses import asdict

    from cloudrl.render.tables import experiments_table
    from cloudrl.render.terminal import out, print_json
    from cloudrl.state.locate import Locator
    from cloudrl.state.overview import overviews

    experiments = overviews(Locator(**where).ledgers())
    if as_json:
        print_json({"experiments": [asdict(experiment) for experiment in experiments]})
    elif experiments:
        out.print(experiments_table(experiments), soft_wrap=False)
    else:
        out.print("There are no experiments yet. Start one with `cloudrl submit`.")

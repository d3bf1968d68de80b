import click

from cloudrl.commands import options


@click.command()
@click.argument("name", required=False)
@click.option("--watch", is_flag=True, help="Keep watching until the runs have ended.")
@click.option("--all", "show_all", is_flag=True, help="Show every run, however many.")
@options.json_option
@options.where_options
def status(
    name: str | None, watch: bool, show_all: bool, as_json: bool, **where: str | None
) -> None:
    """Show each run's state and last metrics, and why it waits or failed.

    \b
    Example:
      cloudrl status ppo --watch
    """
    from cloudrl.commands.display import MOST_ROWS, Progress, out, print_json, print_runs
    from cloudrl.operations.locate import Locator
    from cloudrl.operations.pace import readings

    ledger = Locator(**where).ledger(name)
    if watch:
        with Progress(ledger) as progress:
            for reading in readings(ledger):
                progress.update(list(reading.values()))
                if not any(standing.held for standing in reading.values()):
                    break
    standings = list(ledger.read().values())
    if as_json:
        print_json(ledger.status(standings).to_json())
    else:
        print_runs(ledger, standings, out, most_rows=None if show_all else MOST_ROWS)

import click

from cloudrl.commands import options


@click.command()
@click.argument("name", required=False, shell_complete=options.recent_names)
@click.option("--watch", is_flag=True, help="Keep watching until the runs have ended.")
@click.option("--all", "show_all", is_flag=True, help="Show every run, however many.")
@options.columns_option
@options.json_option
@options.where_options
def status(
    name: str | None,
    watch: bool,
    show_all: bool,
    columns: list[str],
    as_json: bool,
    **where: str | None,
) -> None:
    """Show each run's state, metrics, and why it waits or failed.

    \b
    Example:
      cloudrl status ppo --watch
    """
    from cloudrl.render.terminal import MOST_ROWS, Progress, out, print_json, print_runs
    from cloudrl.state import spending
    from cloudrl.state.cost import NOT_COUNTED, span
    from cloudrl.state.locate import Locator
    from cloudrl.state.pace import readings

    ledger = Locator(**where).ledger(name)
    if watch:
        with Progress(ledger, columns) as progress:
            for reading in readings(ledger):
                progress.update(list(reading.values()))
                if not any(view.held for view in reading.values()):
                    break
    if as_json:
        print_json(spending.status_with_cost(ledger).to_json())
        return
    views = list(ledger.read().values())
    print_runs(ledger, views, out, most_rows=None if show_all else MOST_ROWS, columns=columns)
    if spending.is_billed(ledger):
        spent = spending.cost_so_far(ledger, views)
        out.print(
            f"Cost so far: {f'{span(spent)}, without {NOT_COUNTED}' if spent else 'unknown'}."
        )

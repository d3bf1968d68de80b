import click

from cloudrl.commands import options


@click.command()
@click.argument("name", shell_complete=options.recent_names)
@click.argument("runs", nargs=-1, metavar="[RUN...]")
@options.json_option
@options.where_options
def cancel(name: str, runs: tuple[str, ...], as_json: bool, **where: str | None) -> None:
    """Stop runs that are queued or running. Their files stay.

    \b
    Example:
      cloudrl cancel ppo seed=3
    """
    from cloudrl.render.terminal import out, print_json, print_runs
    from cloudrl.state import cancel
    from cloudrl.state.locate import Locator

    ledger = Locator(**where).ledger(name)
    stopped = cancel.cancel(ledger, runs)
    if as_json:
        print_json(ledger.status(stopped).to_json())
    elif stopped:
        print_runs(ledger, stopped, out)
    else:
        out.print(f"{name}: nothing to cancel; no such run is queued or running.")

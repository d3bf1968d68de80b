from pathlib import Path

import click

from cloudrl.commands import options


@click.command()
@click.argument("name", required=False, shell_complete=options.recent_names)
@click.argument("runs", nargs=-1, metavar="[RUN...]")
@click.option(
    "--to",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where the runs' folders go.  [default: cloudrl-results/NAME]",
)
@options.json_option
@options.where_options
def pull(
    name: str | None, runs: tuple[str, ...], to: Path | None, as_json: bool, **where: str | None
) -> None:
    """Copy runs' outputs, logs and metrics to this machine.

    \b
    Example:
      cloudrl pull ppo seed=3 --to best
    """
    from cloudrl.render.terminal import err, out, print_json
    from cloudrl.state import pull
    from cloudrl.state.locate import Locator

    name, runs = options.name_and_runs(name, runs)
    ledger = Locator(**where).ledger(name)
    pulled = []
    for run, folder in pull.pull(ledger, runs, to):
        (err if as_json else out).print(str(folder))
        pulled.append(vars(run) | {"path": str(folder.absolute())})
    if as_json:
        print_json({"experiment": ledger.records.name, "runs": pulled})
    elif not pulled:
        out.print(f"{ledger.records.name}: nothing to pull; no run has started yet.")

import sys

import click

from cloudrl.commands import options


@click.command()
@click.argument("name", required=False, shell_complete=options.recent_names)
@click.argument("runs", nargs=-1, metavar="[RUN...]")
@click.option("-f", "--follow", is_flag=True, help="Keep printing until the runs have ended.")
@options.where_options
def logs(name: str | None, runs: tuple[str, ...], follow: bool, **where: str | None) -> None:
    """Print what runs printed. A RUN is an id prefix, or like seed=3.

    \b
    Example:
      cloudrl logs ppo seed=3 -f
    """
    from cloudrl.experiment.labels import title, varying
    from cloudrl.render.tables import plain
    from cloudrl.state.locate import Locator
    from cloudrl.state.logs import Logs

    name, runs = options.name_and_runs(name, runs)
    reader = Logs(Locator(**where).ledger(name), runs)
    keys = varying(reader.runs)
    current = None
    for run, chunk in reader.read(follow):
        if len(reader.runs) > 1 and run.id != current:
            click.echo(("\n" if current else "") + f"==> {plain(title(run, keys))} <==")
            current = run.id
        sys.stdout.buffer.write(chunk)
        sys.stdout.flush()

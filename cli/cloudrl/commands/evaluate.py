from typing import Any

import click

from cloudrl.commands import options, run_options


@click.command(cls=run_options.WithUsersCommand)
@click.argument("trained", metavar="NAME", shell_complete=options.recent_names)
@click.argument("runs", nargs=-1, metavar="[RUN...]")
@click.option("--name", metavar="NAME", help="The evaluation's name.  [default: NAME-eval]")
@click.option("--checkpoint", metavar="PATH", help="Among each run's outputs.  [default: its best]")
@run_options.how_runs_are_made
def evaluate(trained: str, runs: tuple[str, ...], checkpoint: str | None, **flags: Any) -> int:
    """Run a command on each finished run's best {checkpoint}.

    The evaluation is an experiment of its own.

    \b
    Example:
      cloudrl evaluate ppo -- python ppo.py --evaluate {checkpoint}
    """
    from cloudrl.commands.launching import launch
    from cloudrl.state.locate import Locator
    from cloudrl.submit.checkpoints import evaluation

    where = Locator(flags["store"], flags["stack"], flags["project"])
    ledger = where.ledger(trained, read_only=flags["dry_run"])
    return launch(lambda settings: [evaluation(ledger, runs, settings, checkpoint)], flags)

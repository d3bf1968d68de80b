from pathlib import Path
from typing import Any

import click

from cloudrl.commands import run_options


@click.command(cls=run_options.WithUsersCommand)
@click.argument("files", nargs=-1, metavar="[FILE...]", type=click.Path(path_type=Path))
@click.option(
    "--config",
    "configs",
    multiple=True,
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="A flat YAML file of parameters.",
)
@click.option("--name", metavar="NAME", help="The experiment's name.  [default: the script's]")
@click.option("--seeds", metavar="N|A,B|A..B", help="5 means 1 to 5. Also 3,7,11 or 10..19.")
@click.option("--seed-start", metavar="N", help="The first of a count of seeds.  [default: 1]")
@click.option("--seed-step", metavar="N", help="The gap between them.  [default: 1]")
@click.option("--seed-flag", metavar="NAME|none", help="The script's flag for it.  [default: seed]")
@click.option(
    "--set", "--search", "grid", multiple=True, metavar="KEY=A,B", help="An axis of the grid."
)
@click.option("--param", "params", multiple=True, metavar="KEY=VALUE", help="A fixed parameter.")
@click.option(
    "--flag-style", metavar="STYLE", help="value (default), argparse, tyro, hydra, hf or equals."
)
@click.option(
    "--samples", metavar="N", help="Draws from axes like --set 'lr=loguniform(1e-5,1e-2)'."
)
@click.option("--stop", multiple=True, metavar="RULE", help="Such as 'episodic_return >= 475'.")
@click.option("--stop-window", metavar="N", help="Points that a rule averages.  [default: 10]")
@click.option(
    "--checkpoints", metavar="GLOB", help="Which outputs are checkpoints; the best 3 are kept."
)
@click.option("--restore", metavar="PATH|[NAME:]RUN", help="A checkpoint to start from.")
@click.option("--launcher", metavar="NAME", help="accelerate, torchrun or none (default).")
@click.option("--accelerate-config", metavar="FILE", help="For accelerate.")
@click.option("--processes", metavar="N", help="That the launcher starts.  [default: one a GPU]")
@run_options.how_runs_are_made
def submit(
    files: tuple[Path, ...], configs: tuple[Path, ...], checkpoints: str | None, **flags: Any
) -> int:
    """Start the runs that are missing or did not finish.

    Reads cloudrl.yaml unless files are given. Flags beat the file.

    \b
    Example:
      cloudrl submit --seeds 5 --set learning-rate=1e-3,3e-4 -- python ppo.py
    """
    from cloudrl.commands.launching import launch
    from cloudrl.experiment.project import Project
    from cloudrl.integrations.flat import from_configs
    from cloudrl.submit.requests import from_files

    flags["checkpoints"] = checkpoints and {"glob": checkpoints}
    if configs and files:
        raise click.UsageError("Give each flat file its own --config, and no experiment file.")
    if configs:
        project = Project.around(Path.cwd())
        return launch(lambda settings: from_configs(list(configs), project, settings), flags)
    return launch(lambda settings: from_files(files, settings), flags)

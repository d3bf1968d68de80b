import os
import shlex
from pathlib import Path

import click

from cloudrl import api
from cloudrl.cli import options

_VARIABLES = """
For the pipeline, give the stack its `githubRepository` setting, and set these variables on GitHub
(Settings > Secrets and variables > Actions > Variables):
  CLOUDRL_SOURCE   where pip finds cloudrl, such as git+https://github.com/OWNER/cloudrl@COMMIT
  CLOUDRL_ROLE     `github_role` in `cloudrl infra outputs`
  AWS_REGION       the stack's region"""


@click.command()
@click.argument("folder", metavar="[DIR]", default=".", type=click.Path(path_type=Path))
@click.option("--ci", is_flag=True, help="Add a GitHub workflow that builds and pushes the image.")
@options.debug_option
def init(folder: Path, ci: bool) -> None:
    """Write cloudrl.yaml, a Dockerfile and an example trainer. Overwrites nothing.

    Where there is a cloudrl.yaml already, --ci writes only the workflow.

    \b
    Example:
      cloudrl init my-study
    """
    from cloudrl.manage import init

    files = api.init(folder, ci=ci)
    for name, written in files.items():
        click.echo(f"wrote {folder / name}" if written else f"kept  {folder / name}, which exists")
    if ci:
        click.echo(_VARIABLES)
        root = init.repository_root(folder)
        if root != folder.resolve():
            click.echo(f"  CLOUDRL_FOLDER   {folder.resolve().relative_to(root)}")
            click.echo(f"\nGitHub will not find it here. Move it to {root / init.PIPELINE}")
    if list(files) == [init.PIPELINE]:
        return
    click.echo("\nNext:")
    if folder != Path():
        click.echo(f"  cd {shlex.quote(str(folder))}")
    if not init.example_can_run(dict(os.environ)):
        click.echo("  pip install gymnasium   # ppo.py needs it; it is cloudrl's `example` extra")
    click.echo("  cloudrl submit --seeds 5")

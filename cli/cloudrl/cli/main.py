"""The entry point, and the one place where an error becomes a message and an exit code."""

import json
import sys
from importlib import import_module
from typing import NoReturn

import click

from cloudrl import __version__
from cloudrl.api.system import require_posix
from cloudrl.cli.options import debug_option, printable
from cloudrl.core.errors import CloudrlError

INTERRUPTED = 130
_MODULES = {
    "Everyday": ("submit", "status", "view", "logs", "wait", "report", "cancel", "resume"),
    "Searches and results": ("tune", "evaluate", "pull", "checkout", "importing"),
    "Managing the store": ("listing", "rm", "gc"),
    "Setting up": ("init", "doctor", "build", "infra", "schema"),
    "Other launchers": ("cleanrl", "rllib"),
}
GROUPS: dict[str, list[click.Command]] = {
    title: [getattr(import_module(f"cloudrl.cli.{name}"), name) for name in names]
    for title, names in _MODULES.items()
}


class _GroupedHelp(click.Group):
    """Lists the commands in --help under the titles of `GROUPS`."""

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.commands))
        for title, commands in GROUPS.items():
            with formatter.section(title):
                formatter.write_dl(
                    [(f"{each.name:{width}}", each.get_short_help_str(100)) for each in commands]
                )


@click.group(
    cls=_GroupedHelp,
    commands=[command for commands in GROUPS.values() for command in commands],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="cloudrl")
@debug_option
def cli() -> None:
    """Run a training script over many seeds, on this machine, Slurm, Ray or AWS Batch.

    \b
    Example:
      cloudrl init && cloudrl submit --seeds 5
    """
    require_posix()
    from cloudrl.cli.process import set_up  # not for --help, which must be quick

    set_up()


def main() -> NoReturn:
    """Runs the command that the process's arguments name, and exits with its code."""
    arguments = sys.argv[1:]
    own = arguments[: arguments.index("--")] if "--" in arguments else arguments
    try:
        sys.exit(cli.main(arguments, "cloudrl", standalone_mode=False) or 0)
    except click.Abort:
        sys.exit(INTERRUPTED)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.ClickException as error:
        message, exit_code = error.format_message(), error.exit_code
    except Exception as error:
        if "--debug" in own:
            raise
        message, exit_code = _describe(error), getattr(error, "exit_code", 1)
    print(f"Error: {printable(message)}", file=sys.stderr)
    if "--json" in own:
        print(json.dumps({"error": message}))
    sys.exit(exit_code)


def _describe(error: Exception) -> str:
    if isinstance(error, CloudrlError | OSError):
        return str(error)
    return f"{type(error).__name__}: {error}. This is a bug in cloudrl; --debug shows where."

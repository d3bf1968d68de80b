"""The entry point, and the one place where an error becomes a message and an exit code."""

import sys
from importlib import import_module
from typing import NoReturn

import click

from cloudrl import __version__
from cloudrl.api.system import require_posix
from cloudrl.cli.options import debug_option
from cloudrl.core.errors import CloudrlError

INTERRUPTED = 130
_COMMANDS = (
    *("init", "doctor", "build", "schema", "infra"),
    *("submit", "tune", "resume", "evaluate", "cleanrl", "rllib", "importing"),
    *("status", "view", "wait", "listing", "logs", "report", "pull", "checkout"),
    *("cancel", "rm", "gc"),
)


@click.group(
    commands=[getattr(import_module(f"cloudrl.cli.{name}"), name) for name in _COMMANDS],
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
    import json

    from cloudrl.cli.process import printable

    print(f"Error: {printable(message)}", file=sys.stderr)
    if "--json" in own:
        print(json.dumps({"error": message}))
    sys.exit(exit_code)


def _describe(error: Exception) -> str:
    if isinstance(error, CloudrlError | OSError):
        return str(error)
    return f"{type(error).__name__}: {error}. This is a bug in cloudrl; --debug shows where."

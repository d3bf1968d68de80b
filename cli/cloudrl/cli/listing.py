from typing import Any

import click

from cloudrl import api
from cloudrl.cli import options


@options.command("list", keys=options.WHERE)
@click.option("--running", is_flag=True, help="Everyone's live runs, in the whole stack.")
@click.option("--spend", is_flag=True, help="Everyone's estimated cost, in the whole stack.")
@click.option("--size", is_flag=True, help="Show the room that each takes in its store.")
@click.option("--archived", is_flag=True, help="The runs that --reset set aside, as NAME@N.")
@options.output_options
def listing(as_json: bool, **flags: Any) -> None:
    """List the project's experiments, the latest last.

    \b
    Example:
      cloudrl list --running
    """
    from cloudrl.ui.terminal.management import experiments_table, total_size, totals
    from cloudrl.ui.terminal.status import out, print_json

    experiments = api.experiments(**flags)
    if as_json:
        print_json({"experiments": [vars(experiment) for experiment in experiments]})
    elif experiments:
        out.print(experiments_table(experiments), soft_wrap=False)
        if flags["running"] or flags["spend"]:
            out.print(totals(experiments), soft_wrap=False)
        if flags["size"]:
            out.print(total_size(experiments), soft_wrap=False)
        if archives := [name for each in experiments for name in each.archives]:
            out.print(f"\nSome runs were reset. --archived lists them, as in {archives[-1]}.")
    elif flags["archived"]:
        out.print("No runs are archived.")
    elif flags["running"] or flags["spend"]:
        out.print("Nothing is running." if flags["running"] else "Nothing has had a cost.")
    else:
        out.print("There are no experiments yet. Start one with `cloudrl submit`.")

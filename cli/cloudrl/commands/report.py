from pathlib import Path

import click

from cloudrl.commands import options

_FILE = click.Path(dir_okay=False, writable=True, path_type=Path)


@click.command()
@click.argument("names", nargs=-1, metavar="[NAME...]", shell_complete=options.recent_names)
@click.option("--metric", metavar="NAME", help="[default: the return]")
@click.option("--mode", type=click.Choice(["max", "min"]), default="max", help="Which is better.")
@click.option(
    "--last",
    type=click.IntRange(min=1),
    metavar="N",
    help="Points in a run's score.  [default: 10, or a common final stretch]",
)
@click.option(
    "--task",
    metavar="KEY",
    help="The parameter that is the task, or none.  [default: env-id or the like]",
)
@click.option(
    "--normalize",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Reference scores for each task.",
)
@click.option("--html", type=_FILE, help="Write a page with the curves.")
@click.option("--plot", type=_FILE, help="Write the curves as PDF, SVG or PNG.")
@click.option("--csv", type=_FILE, help="Write the data.")
@click.option(
    "--rows",
    type=click.Choice(["points", "runs"]),
    default="points",
    help="Of the CSV.  [default: points]",
)
@options.json_option
@options.where_options
def report(
    names: tuple[str, ...],
    metric: str | None,
    mode: str,
    last: int | None,
    task: str | None,
    normalize: Path | None,
    html: Path | None,
    plot: Path | None,
    csv: Path | None,
    rows: str,
    as_json: bool,
    **where: str | None,
) -> None:
    """Compare configurations across seeds, and say whether one wins.

    \b
    Example:
      cloudrl report ppo dqn --html report.html
    """
    from cloudrl.analysis.study import Study
    from cloudrl.experiment.project import Project
    from cloudrl.render import page
    from cloudrl.render import plot as plotting
    from cloudrl.render.report_text import report_text
    from cloudrl.render.spreadsheet import write_csv
    from cloudrl.render.terminal import err, out, print_json
    from cloudrl.snapshot.own_files import remember_written
    from cloudrl.state.locate import Locator

    if plot:
        plotting.check_can_plot(plot)
    study = Study(Locator(**where), names)
    result = study.report(metric, mode, last, task, normalize)
    files = list(filter(None, (html, plot, csv)))
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
    if html:
        html.write_text(page.page(result), "utf-8", errors="replace")
    if plot:
        plotting.plot(result, plot)
    if csv and rows == "runs":
        table = study.run_rows(metric, last, task)
        header = list({key: 0 for row in table for key in row})
        write_csv(csv, header, (map(row.get, header) for row in table))
    elif csv:
        header = study.point_columns
        write_csv(csv, header, (map(row.get, header) for row in study.point_rows(metric)))

    if as_json:
        print_json(result.to_json())
    else:
        for part in report_text(result):
            out.print(part, soft_wrap=not out.is_terminal and not hasattr(part, "columns"))
    for file in files:
        remember_written(Project.around(Path.cwd()), file)
        err.print(f"Wrote {file}")

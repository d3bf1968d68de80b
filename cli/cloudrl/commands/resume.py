import click

from cloudrl.commands import options


@click.command()
@click.argument("name", required=False, shell_complete=options.recent_names)
@options.local_queue_options
@options.max_cost_option
@options.wait_option
@options.dry_run_option
@options.json_option
@options.where_options
def resume(
    name: str | None,
    parallel: int | None,
    fail_fast: bool | None,
    max_cost: float | None,
    wait: bool,
    dry_run: bool,
    as_json: bool,
    **where: str | None,
) -> int:
    """Start what did not finish, with the stored code and settings.

    \b
    Example:
      cloudrl resume ppo
    """
    from cloudrl.commands.launching import carry_out
    from cloudrl.state.locate import Locator
    from cloudrl.submit.resume import prepare_resume

    ledger = Locator(**where).ledger(name, read_only=dry_run)
    submission = prepare_resume(ledger, {"parallel": parallel, "fail_fast": fail_fast})
    submission.max_cost = max_cost
    return carry_out([submission], wait=wait, dry_run=dry_run, as_json=as_json)

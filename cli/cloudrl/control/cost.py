"""Checks what new runs may cost against the user's and the stack's limits."""

from collections.abc import Sequence

from cloudrl.control.submission import Lane
from cloudrl.core.errors import Refused
from cloudrl.state.cost import Quote, dollars
from cloudrl.state.owners import Confirm, announce
from cloudrl.state.reader import StateReader
from cloudrl.state.run_view import RunView
from cloudrl.state.spending import cost_by_plan

WORTH_A_QUESTION = 100  # USD


def check_cost(quotes: Sequence[Quote], lanes: Sequence[Lane]) -> None:
    """Refuses quotes that together pass the lowest limit of these lanes, or of their queues."""
    starting = [lane for lane in lanes if lane.quotes]
    limits = [(lane.settings.max_cost, "--max-cost", "Submit without it.") for lane in starting]
    limits += [
        (lane.queue.cost_limit, "the stack's maxCost", "Its administrator can lift it.")
        for lane in starting
    ]
    costs = [quote.at_most for quote in quotes]
    for limit, name, way_out in sorted(each for each in limits if each[0] is not None):
        if None in costs:
            raise Refused(f"The cost is unknown, so {name} cannot be kept. {way_out}")
        if limit is not None and (total := sum(filter(None, costs))) > limit:
            raise Refused(
                f"If every try used its whole timeout this would cost {dollars(total)}, which is "
                f"over {name} {limit:g}. Lower --timeout, --retries or the number of runs, "
                "or have the limit raised."
            )


def committed(reader: StateReader, views: Sequence[RunView]) -> list[Quote]:
    """Quotes what an experiment has cost so far, and the most that its live runs may add."""
    costs = cost_by_plan(reader, list(views))
    quotes = [Quote(0, None, each[1] if each else None) for each in costs.values()]
    for view in (view for view in views if view.held and view.plan.id in costs):
        whole = Quote.of(view.plan).at_most
        quotes.append(Quote(0, None, whole and whole / len(view.plan.runs)))
    return quotes


def confirm_cost(lanes: Sequence[Lane], confirm: Confirm) -> None:
    """Asks before a large cost that the user has put no limit on."""
    unlimited = (lane for lane in lanes if lane.settings.max_cost is None)
    total = sum(quote.at_most or 0 for lane in unlimited for quote in lane.quotes)
    if total > WORTH_A_QUESTION:
        announce(f"If every try used its whole timeout this would cost {dollars(total)}.", confirm)

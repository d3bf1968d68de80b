"""The limit on what runs that are yet to start may cost."""

from cloudrl.errors import Refused
from cloudrl.state.cost import Quote, dollars


def check_cost(quotes: list[Quote], limit: float | None) -> None:
    if limit is None:
        return
    costs = [quote.at_most for quote in quotes]
    if None in costs:
        raise Refused("The cost is unknown, so --max-cost cannot be kept. Leave it out.")
    if (total := sum(filter(None, costs))) > limit:
        raise Refused(
            f"If every try used its whole timeout this would cost {dollars(total)}, which is "
            f"over --max-cost {limit:g}. Lower --timeout, --retries or the number of runs."
        )

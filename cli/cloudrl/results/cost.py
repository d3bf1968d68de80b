"""What runs would cost."""

from cloudrl.state.cost import Quote

__all__ = ["Quote"]

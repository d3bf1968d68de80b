"""Shows data: on a terminal, as a page, as a plot and as CSV."""

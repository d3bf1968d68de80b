"""Shows data on a terminal, on the live page, in a static report and for a paper."""

"""Plans what a command asks for, stores it as a request, and drives its runs."""

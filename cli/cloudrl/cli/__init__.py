"""The command line, with a file for each command.

A command parses its flags, calls the API and prints. It imports the rest inside its function, so
that `cloudrl --help` stays quick.
"""

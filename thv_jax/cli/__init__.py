"""One thin module for each command, with `add_flags(parser)` and `run_command(arguments)`.

A module's docstring is its command's help. Workflows are imported inside `run_command`, because
imports take seconds and `--help` must load no JAX.
"""

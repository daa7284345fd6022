"""One module for each command.

A module's docstring is its help text. It defines `define_flags(values)` and
`run(values, *arguments)`, and lists the names of any positional arguments in `ARGUMENTS`.
"""

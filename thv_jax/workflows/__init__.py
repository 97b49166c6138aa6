"""Each command as a Python function, in the module of the same name."""

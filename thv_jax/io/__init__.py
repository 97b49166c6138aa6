"""Reads files as calibrated sequences and labels, and writes exports. `inputs` is the entry."""

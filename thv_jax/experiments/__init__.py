"""Converts a config to a run: its settings, its data, its trainer inputs and its directory."""

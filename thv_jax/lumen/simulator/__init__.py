"""Simulated OCT pullbacks."""

"""A case's settings, corrections, predictions and measurements, and their storage."""

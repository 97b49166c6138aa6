"""Labelled frames: discovery, validation, splits, and the selection of training batches."""

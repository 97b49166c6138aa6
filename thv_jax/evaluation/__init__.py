"""Scores of predictions against labels, and their report."""

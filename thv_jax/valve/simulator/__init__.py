"""Simulated TAVI fluoroscopy."""

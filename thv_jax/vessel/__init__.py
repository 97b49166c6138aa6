"""Coronary arteries, or any other thin structure, on X-ray."""

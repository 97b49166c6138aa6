"""The two published studies, from data to their tables and figures."""

"""The valve in `thv review` and in reports: its edits, its page and its labelled values."""

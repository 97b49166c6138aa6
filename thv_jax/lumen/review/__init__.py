"""A pullback's page, and the edits that a reviewer can make on it."""

"""One locked ConfigDict per experiment."""

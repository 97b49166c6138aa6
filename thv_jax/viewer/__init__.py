"""HTML pages: reports, their figures and tables, the browser viewer and the review server."""

"""The HTML report: figures, tables and the page. It fits nothing."""

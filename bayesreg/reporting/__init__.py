"""The report: `study` runs everything, and `page` only draws it."""

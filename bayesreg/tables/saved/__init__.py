"""Tables that people saved as text or in a workbook, in which the rows must first be found."""

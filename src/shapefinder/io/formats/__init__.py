"""One module for each annotation format. Each converts between its own coordinates and (row, column)."""

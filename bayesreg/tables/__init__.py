"""Reading and writing the user's tables, wherever their rows are kept."""

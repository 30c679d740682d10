"""What users hold: exact fits, draws and point estimates."""

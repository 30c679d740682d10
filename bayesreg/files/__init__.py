"""Files in and out: tables, model files and saved fits."""

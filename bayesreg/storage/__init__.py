"""Model files and saved fits, as plain records. docs/formats.md describes them."""

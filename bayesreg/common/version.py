"""The release number, which saved files record."""

__version__ = "0.3.0"

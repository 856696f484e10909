"""The README and docs/how-to, run as they are written."""

"""Names in the hosts file: `--names` and `--domain`."""

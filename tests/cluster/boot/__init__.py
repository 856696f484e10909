"""`kindlb enable`, on a machine that boots with a real systemd."""

"""One suite for the real engines that a laptop has, on which kindlb needs tunnels."""

"""One suite for the real engines that a laptop has, to whose containers nothing is routed."""

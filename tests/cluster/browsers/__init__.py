"""Real browsers, on a laptop whose trust stores may change."""

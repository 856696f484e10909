"""Reading the manual, and following it as a user would."""

"""`demo`, which calls the commands as a user would."""

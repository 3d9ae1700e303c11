"""`compare`: several models under one recipe, in one table."""

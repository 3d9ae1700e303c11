"""`qa`: check the quality of a dataset and report which files to fix."""

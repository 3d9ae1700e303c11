"""Model configs, their blocks, and the file format of a trained network."""

"""labelme JSON."""

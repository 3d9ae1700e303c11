"""YOLO label files and data.yaml."""

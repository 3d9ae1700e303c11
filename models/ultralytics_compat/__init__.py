"""The adapters to Ultralytics' `YOLO` class and export utilities."""

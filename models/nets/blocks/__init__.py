"""The building blocks of MBAV and YOLO-NED, one idea a file. Maps are (batch, channels, H, W)."""

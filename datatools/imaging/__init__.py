"""Image quality metrics and video keyframes."""

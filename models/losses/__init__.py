"""Detection and segmentation losses, with static shapes and no host synchronization."""

"""Sample selection, dataloaders, and augmentation on the training device."""

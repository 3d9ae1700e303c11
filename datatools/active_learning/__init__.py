"""Active learning for `pick`: select the photos to label next."""

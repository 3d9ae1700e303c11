"""`predict`: pre-labels, previews and counts for a directory of images."""

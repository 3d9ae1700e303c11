"""The local web page of `review`."""

"""The CLI: parses arguments, calls the library and prints results."""

"""`convert`: import a source into a datatools dataset, or export it to another format."""

"""Three-way merge of a source into a new or existing dataset."""

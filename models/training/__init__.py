"""From a dataset to a run directory that holds model.safetensors."""

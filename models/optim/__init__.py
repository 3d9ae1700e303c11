"""Optimizers whose hyperparameters are tensors, so that a CUDA graph can contain a step."""

"""Refuses a batch that is too large for the host's memory, where Linux would just kill the run."""

import copy

import torch
from torch import Tensor, nn

from datatools.core.errors import DatatoolsError
from datatools.models.environment.devices import get_available_memory

_PEAK_FACTOR = 1.4  # Gradients come on top of the activations saved for the backward pass.
_PROBE_SIDE = 128  # a multiple of every stride


def check_memory(network: nn.Module, imgsz: int, batch_size: int, dtype: torch.dtype) -> None:
    probe = copy.deepcopy(network).eval()
    weights = {parameter.data_ptr() for parameter in probe.parameters()}
    saved_bytes: dict[int, int] = {}

    def record_tensor(tensor: Tensor) -> Tensor:
        storage = tensor.untyped_storage()
        if storage.data_ptr() not in weights:
            saved_bytes[storage.data_ptr()] = storage.nbytes()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(record_tensor, lambda tensor: tensor):
        probe(torch.zeros(1, 3, _PROBE_SIDE, _PROBE_SIDE))
    image_bytes = _PEAK_FACTOR * sum(saved_bytes.values()) * (imgsz / _PROBE_SIDE) ** 2
    image_bytes *= dtype.itemsize / 4
    required, available = image_bytes * batch_size, get_available_memory()
    if required > available:
        max_batch_size = int(available / image_bytes / 1.5)
        remedy = f"--batch {max_batch_size}, or a lower" if max_batch_size else "a lower"
        raise DatatoolsError(
            f"A batch of {batch_size} at {imgsz} px needs about {required / 1e9:.1f} GB of memory,"
            f" and {available / 1e9:.1f} GB is free. Use {remedy} --imgsz."
        )

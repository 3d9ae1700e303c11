"""Utilities for the tests that look inside the training loop."""

from contextlib import contextmanager

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from datatools.models.config.recipes import Recipe, override_recipe
from datatools.models.training.run import create_task
from datatools.models.training.run_config import open_run_config
from datatools.models.training.step import TrainStep


def build_task(model, data, settings, recipe="fast", backbone=None):
    with open_run_config(model, data, recipe, settings, None, None, backbone) as (card, selection):
        return create_task(card, override_recipe(Recipe(), card.settings), selection, resume=False)


def call_before_each_update(monkeypatch, callback):
    """`callback` receives the TrainStep, with its gradients and learning rates set."""
    original = TrainStep.update_weights

    def update_weights(step):
        callback(step)
        return original(step)

    monkeypatch.setattr(TrainStep, "update_weights", update_weights)


@contextmanager
def interrupt_at_call(owner, function_name, call_number):
    """Expect the block to stop, as by Ctrl-C, just before that call of the function."""
    original, calls = getattr(owner, function_name), []

    def count_call(*arguments):
        calls.append(None)
        if len(calls) == call_number:
            raise KeyboardInterrupt
        return original(*arguments)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(owner, function_name, count_call)
        yield


class OperatorRecorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        result = operator(*arguments, **options or {})
        if operator.namespace == "aten":
            self.calls.append((operator, arguments, options or {}, result))
        return result

    def get_signatures(self):
        """Return what a CUDA graph would store: operators, tensor layouts and constants."""

        def describe_value(value):
            is_tensor = isinstance(value, torch.Tensor)
            return (value.shape, value.stride(), value.dtype) if is_tensor else value

        return [
            (operator, [describe_value(value) for value in tree_leaves((arguments, options))])
            for operator, arguments, options, _ in self.calls
        ]


class RecordingBackend:
    """Stands in for CUDA graphs on a CPU. Like a graph, a replay repeats the recorded operators
    with their constants on the recorded tensors, and runs none of the Python code."""

    def __init__(self):
        self.replay_count = 0

    def warm_up(self, call):
        return call()

    def capture(self, call):
        with OperatorRecorder() as recorder:
            output = call()

        current = {}  # the tensor of this replay for each recorded one

        def substitute_tensor(value):
            return current.get(id(value), value)

        @torch.no_grad()
        def replay():
            self.replay_count += 1
            for operator, *inputs, recorded in recorder.calls:
                arguments, options = tree_map(substitute_tensor, inputs)
                pairs = zip(*map(tree_leaves, (recorded, operator(*arguments, **options))), strict=True)
                current.update((id(old), new) for old, new in pairs if torch.is_tensor(old))
            output.copy_(current[id(output)])

        return replay, output

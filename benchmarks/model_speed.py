"""Time the networks on the CPU, and print Markdown tables.

    python benchmarks/model_speed.py [--threads N] [--imgsz N] [--batch N] [--profile]

The two sides of each comparison are interleaved, and each side's best time is reported. Unless a
row states otherwise, both use the same precision and memory layout.
With one thread the clock is the process's CPU time.
"""

import argparse
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from datatools.models.data.box_labels import pack_labels
from datatools.models.environment import devices
from datatools.models.losses.detection import DetectionLoss
from datatools.models.nets.detection import Network
from datatools.models.nets.registry import find_architecture
from datatools.runtime.allocator import retain_freed_memory
from datatools.runtime.pools import count_cores

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
from literal_blocks import to_reference_blocks

CLASSES = list("abcde")
LAYOUT = torch.channels_last
OPERATION_KINDS = {
    "convolutions": ".conv",
    "activations": "silu",
    "batch norms": "batch_norm",
    "AKConv's sampling": "grid_sampler",
}


def build_network(name):
    torch.manual_seed(0)
    return Network(find_architecture(name)[1], CLASSES)


def make_training_step(network, options, dtype=torch.float32, layout=LAYOUT):
    """Return a step function: forward, loss with eight boxes per image, backward and SGD."""
    network.to(memory_format=layout)
    optimizer = torch.optim.SGD(network.parameters(), 1e-5, 0.9)
    images = torch.rand(options.batch, 3, options.imgsz, options.imgsz)
    corners = np.random.default_rng(0).uniform(0, 0.3, (options.batch, 8, 4)) + np.r_[0.2, 0.2, 0.5, 0.5]
    labels = pack_labels([np.c_[boxes * options.imgsz, np.arange(8) % len(CLASSES)] for boxes in corners])
    loss = DetectionLoss(network.stride_values, (7.5, 0.5, 1.5), torch.ones(len(CLASSES)))

    def run_step():
        optimizer.zero_grad()
        with torch.autocast("cpu", dtype, enabled=dtype != torch.float32):
            output = network(images)
        loss(output, labels, torch.zeros(())).sum().backward()
        optimizer.step()

    return run_step


def make_forward_pass(network, options):
    network.eval().fuse(verbose=False).to(memory_format=LAYOUT)
    image = torch.rand(1, 3, options.imgsz, options.imgsz)
    return torch.inference_mode()(lambda: network(image))


def read_clock():
    return time.process_time() if torch.get_num_threads() == 1 else time.perf_counter()


def measure_best_times(functions, repeats):
    """Return each function's best time in milliseconds, after one warm-up round."""
    times = [[] for _ in functions]
    for _ in range(repeats + 1):
        for function, record in zip(functions, times, strict=True):
            start = read_clock()
            function()
            record.append(1000 * (read_clock() - start))
    return [min(record[1:]) for record in times]


def print_row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def print_header(*titles):
    print()
    print_row(*titles)
    print_row(*["---"] * len(titles))


def compare_networks(options):
    def compare_pair(title, baseline, candidate, reference, repeats, target=""):
        candidate_ms, reference_ms = measure_best_times([candidate, reference], repeats)
        ratio = (
            f"{reference_ms / candidate_ms:.2f}× faster"
            if candidate_ms < reference_ms
            else f"{candidate_ms / reference_ms:.2f}× the time"
        )
        print_row(title, baseline, f"{candidate_ms:.0f}", f"{reference_ms:.0f}", ratio, target)

    def make_step(network, *step_options):
        return make_training_step(network, options, *step_options)

    print_header("Work", "Baseline", "Ours, ms", "Baseline, ms", "Ratio", "Target")
    ned, slow = (make_step(build_network("ned")), make_step(to_reference_blocks(build_network("ned"))))
    compare_pair("NED training step, fp32", "literal blocks", ned, slow, 2, "3.5× faster")
    mbav, slow = (make_step(build_network("mbav")), make_step(to_reference_blocks(build_network("mbav"))))
    compare_pair("MBAV training step, fp32", "literal blocks", mbav, slow, 3)
    compare_pair("MBAV training step, fp32", "YOLOv8n", mbav, make_step(build_network("yolov8n")), 5, "within 1.3×")
    passes = (make_forward_pass(build_network(name), options) for name in ("mbav", "yolov8n"))
    compare_pair("MBAV forward pass, batch 1", "YOLOv8n", *passes, 15, "within 1.2×")
    precision = devices.select_precision(True, torch.device("cpu"))
    if precision != torch.float32:
        steps = (make_step(build_network(name), precision) for name in ("mbav", "yolov8n"))
        compare_pair(f"MBAV training step, {precision}", "YOLOv8n", *steps, 5, "within 1.3×")
    for name in ("mbav", "ned"):
        candidate, stock = (
            make_step(build_network(name), precision),
            make_step(build_network(name), torch.float32, torch.contiguous_format),
        )
        compare_pair(
            f"{name.upper()} training step, {precision}, channels last", "fp32, channels first", candidate, stock, 3
        )


class OperationTimer(TorchDispatchMode):
    """Sums time per operation kind. torch.profiler's allocations slow large feature maps 10x."""

    def __init__(self):
        super().__init__()
        self.milliseconds = Counter()

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        kind = next((k for k, word in OPERATION_KINDS.items() if word in str(operation)), "all else")
        start = read_clock()
        result = operation(*arguments, **options or {})
        self.milliseconds[kind] += 1000 * (read_clock() - start)
        return result


def profile_operations(options, repeats=8):
    """Print the time per operation kind for MBAV and YOLOv8n."""
    names = ("mbav", "yolov8n")
    workloads = [
        make(build_network(name), options) for make in (make_forward_pass, make_training_step) for name in names
    ]
    rounds = [[] for _ in workloads]
    for _ in range(repeats):
        for workload, record in zip(workloads, rounds, strict=True):
            with OperationTimer() as timer:
                workload()
            record.append(timer.milliseconds)
    print_header("ms in", *(f"{workload}, {name}" for workload in ("Forward", "Step") for name in names))
    for kind in (*OPERATION_KINDS, "all else"):
        print_row(kind, *(f"{min(times[kind] for times in record):.1f}" for record in rounds))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--threads", type=int, default=count_cores())
    parser.add_argument("--imgsz", type=int, default=640)
    parser.add_argument("--batch", type=int, default=2)
    parser.add_argument("--profile", action="store_true", help="only the time of each operation")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    retain_freed_memory()
    cpu = torch.cpu.get_capabilities()["cpu_name"]
    print(f"{cpu}, threads {options.threads}, torch {torch.__version__}, ", end="")
    print(f"{options.imgsz} px, batch {options.batch}")
    if not options.profile:
        compare_networks(options)
    profile_operations(options)


if __name__ == "__main__":
    main()

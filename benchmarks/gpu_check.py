"""Checks training and prediction on a CUDA GPU, and times both against stock Ultralytics.

    python benchmarks/gpu_check.py
    python benchmarks/gpu_check.py --device cpu --imgsz 96 --photos 60 --steps 4 --predictions 20

It uses synthetic slabs, downloads nothing, and starts no measurement after --minutes. The exit
status is 1 if a check fails or a measurement is missing.
"""

import argparse
import csv
import itertools
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import traceback
from contextlib import suppress
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import safetensors.torch
import timm
import torch

import datatools
from datatools import models
from datatools.models.demonstration.synthetic import draw_slabs
from datatools.models.environment.devices import describe_devices, select_devices
from datatools.models.nets.detection import Network
from datatools.models.nets.registry import find_architecture
from datatools.models.prediction import load_detector
from datatools.models.training.progress import ProgressReporter
from datatools.models.training.step import TrainStep
from datatools.runtime.allocator import retain_freed_memory

NED_PAPER_FPS = 156
DATATOOLS = [sys.executable, "-c", "from datatools.cli.app import main; main()"]
STOCK_PREDICT = """
import sys
from datatools import models

run, source, output_directory, device = sys.argv[1:]
options = {"save": True, "save_txt": True, "stream": True, "verbose": False, "device": device}
for _ in models.load(run).predict(source, project=output_directory, **options):
    pass
"""


class StopTrainingError(Exception):
    pass


def print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


class Benchmark:
    def __init__(self, options, directory):
        self.options, self.directory, self.data = options, directory, directory / "dataset"
        self.device = select_devices(options.device)[0]
        self.device_option = "cpu" if self.device.type == "cpu" else str(self.device.index)
        self.failure_count = 0
        draw_slabs(directory / "labelme", options.photos)
        datatools.convert(directory / "labelme", self.data)
        datatools.split(self.data)
        datatools.augment(self.data, factor=5)

    def report_check(self, title, passed, observed):
        self.failure_count += not passed
        print_row(title, observed, "passed" if passed else "FAILED")

    def train_model(self, model, name, settings, **options):
        defaults = {"imgsz": self.options.imgsz, "batch": self.options.batch, "plots": False}
        options |= {"device": self.device_option, "out": self.directory / name}
        return models.train(model, self.data, settings=defaults | settings, **options)

    def check_training(self, model):
        """Train, stop halfway and resume. The run is kept for the prediction benchmarks."""
        epochs, settings, options = self.options.epochs, {}, {"recipe": "fast"}
        if model == "unet":
            backbone = self.directory / "mobilenetv3_large_100.safetensors"
            safetensors.torch.save_model(timm.create_model(backbone.stem), str(backbone))
            settings, options = {"imgsz": min(self.options.imgsz, 160)}, {"backbone": backbone}

        def stop_halfway(_, epoch, *__):
            if epoch == epochs // 2:
                raise StopTrainingError

        patch = mock.patch.object(ProgressReporter, "report_epoch", stop_halfway)
        with patch, suppress(StopTrainingError):
            self.train_model(model, model, settings | {"epochs": epochs}, **options)
        result = models.train(resume=self.directory / model, device=self.device_option)
        rows = list(csv.DictReader((result.run / "results.csv").read_text("utf-8").splitlines()))
        score = result.metrics.f1 if model == "unet" else result.metrics.map50
        is_complete = [int(row["epoch"]) for row in rows] == list(range(1, epochs + 1))
        self.report_check(f"{model} resumes and learns", is_complete and score > 0.3, f"{score:.3f}")
        if self.device.type == "cuda":
            notes = [f.message for f in result.findings if f.kind == "no-cuda-graph"]
            self.report_check(f"{model} replays CUDA graphs", not notes, " ".join(notes))

    def check_prediction(self, model):
        """The device's runtime, with its batches and precision, against fp32 on the CPU."""
        actual, expected = (
            load_detector(self.directory / model, device=device) for device in (self.device_option, "cpu")
        )
        with datatools.open_dataset(self.data) as opened:
            photos = opened.dataset.subset("test").photos().samples[:16]
            results = [detector(photos).samples for detector in (actual, expected)]
        scores = [[photo.scores.max(initial=0) for photo in result] for result in results]
        error = np.abs(np.subtract(*scores)).max()
        self.report_check(f"{model} predicts as on the CPU", error < 0.02, f"top score ±{error:.4f}")

    def measure_throughput(self, owner, method_name, train):
        """Return images a second, loader included, after a warm-up of half as many steps."""
        method, counter, times = getattr(owner, method_name), itertools.count(), []
        first_step = self.options.steps // 2

        def time_step(*arguments):
            if next(counter) in (first_step, first_step + self.options.steps):
                if self.device.type == "cuda":
                    torch.cuda.synchronize(self.device)
                times.append(time.perf_counter())
            if len(times) == 2:
                raise StopTrainingError
            return method(*arguments)

        with mock.patch.object(owner, method_name, time_step), suppress(StopTrainingError):
            train()
        return self.options.steps * self.options.batch / (times[1] - times[0])

    def time_training(self, model):
        """Both sides train the same network with SGD, and Ultralytics' default augmentation."""
        from ultralytics.models.yolo.detect import DetectionTrainer
        from ultralytics.utils.torch_utils import unset_deterministic

        settings = {"imgsz": self.options.imgsz, "batch": self.options.batch, "optimizer": "SGD"}
        settings |= {"epochs": 1000, "val": False, "warmup_epochs": 0, "plots": False}
        train = partial(self.train_model, model, f"{model}-timed", settings, recipe="ultralytics")
        throughput = self.measure_throughput(TrainStep, "train_batch", train)

        data = shutil.copytree(self.data, self.directory / f"{model}-stock")  # It writes caches.
        settings |= {"model": "yolov8n.yaml", "data": str(data / "data.yaml"), "project": str(data)}
        trainer = DetectionTrainer(overrides=settings | {"device": self.device_option, "save": False})
        trainer.model = Network(find_architecture(model)[1], list(trainer.data["names"].values()))
        select_devices(self.device_option)  # Ultralytics leaves one core idle.
        is_cuda = self.device.type == "cuda"
        with mock.patch("ultralytics.engine.trainer.check_amp", lambda _: is_cuda):  # a download
            stock = self.measure_throughput(DetectionTrainer, "preprocess_batch", trainer.train)
        trainer.train_loader.close()
        unset_deterministic()
        observed = f"{throughput:.1f} images/s, stock {stock:.1f}"
        print_row(f"{model} training", observed, f"{throughput / stock:.2f}×")

    def time_prediction(self, model):
        """Whole processes, which write labels and drawings."""
        source, run, seconds = self.directory / "photos", self.directory / model, []
        source.mkdir()
        photos = itertools.cycle(sorted((self.directory / "labelme").glob("*.jpg")))
        for index, photo in zip(range(self.options.predictions), photos, strict=False):
            shutil.copy(photo, source / f"{index}.jpg")
        datatools_command = [*DATATOOLS, "predict", run, source, self.directory / "ours", "--conf", "0.25"]
        stock = [sys.executable, "-c", STOCK_PREDICT, run, source, self.directory / "stock"]
        for command in ([*datatools_command, "--device"], stock):
            start = time.perf_counter()
            subprocess.run([*command, self.device_option], check=True, stdout=subprocess.DEVNULL)
            seconds.append(time.perf_counter() - start)
        title = f"{model} `predict`, {self.options.predictions:,} photos"
        observed = f"{seconds[0]:.1f} s, stock {seconds[1]:.1f}"
        print_row(title, observed, f"{seconds[1] / seconds[0]:.2f}×")

    def time_latency(self, model):
        """From a decoded photo to its boxes, one photo at a time."""
        detector, seconds = load_detector(self.directory / model, device=self.device_option), []
        with datatools.open_dataset(self.data) as opened:
            photo = opened.dataset.samples[0]
            pixels = detector.read_pixels(photo)
        for _ in range(self.options.steps):
            start = time.perf_counter()
            detector.predict_image(photo, pixels)
            seconds.append(time.perf_counter() - start)
        fps = 1 / statistics.median(seconds)
        observed = f"{fps:.0f} frames/s, the paper {NED_PAPER_FPS}"
        print_row(f"{model} at batch 1", observed, f"{fps / NED_PAPER_FPS:.2f}×")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", help="cpu or one GPU's index; default: the first GPU, if any")
    parser.add_argument("--imgsz", type=int, default=640)
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--photos", type=int, default=300)
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--steps", type=int, default=100, help="timed in each measurement")
    parser.add_argument("--predictions", type=int, default=2000, help="photos for `predict`")
    parser.add_argument("--minutes", type=float, default=6.5)
    options = parser.parse_args()
    deadline = time.monotonic() + 60 * options.minutes
    retain_freed_memory()
    with tempfile.TemporaryDirectory() as directory:
        benchmark = Benchmark(options, Path(directory))
        print(f"On {describe_devices([benchmark.device])}, torch {torch.__version__}\n")
        print_row("Work", "Observed", "Result")
        print_row("---", "---", "---")
        stages = [
            *((benchmark.time_training, model) for model in ("yolov8n", "mbav", "ned")),
            *((benchmark.check_training, model) for model in ("mbav", "ned", "unet")),
            (benchmark.time_latency, "ned"),
            *((benchmark.check_prediction, model) for model in ("mbav", "unet")),
            (benchmark.time_prediction, "mbav"),
        ]
        for stage, model in stages:
            title = f"{stage.__name__} of {model}"
            if time.monotonic() > deadline:
                benchmark.report_check(title, False, "skipped: raise --minutes")
                continue
            try:
                stage(model)
            except Exception as error:  # The other stages are still worth their GPU time.
                traceback.print_exc()
                benchmark.report_check(title, False, type(error).__name__)
    return int(benchmark.failure_count > 0)


if __name__ == "__main__":
    sys.exit(main())

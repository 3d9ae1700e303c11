"""Runs the trainer on one device or in a process for each, and recovers from a lack of memory."""

import gc
import tempfile
from collections.abc import Sequence
from concurrent.futures import as_completed
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import torch
from loky import BrokenProcessPool
from torch import distributed

from datatools.core.errors import DatatoolsError
from datatools.core.findings import Finding
from datatools.models.data.loader import Shard
from datatools.models.environment.devices import is_out_of_memory
from datatools.models.nets.model_file import format_resume_command
from datatools.models.training.progress import log_message
from datatools.models.training.run_directory import SCRATCH_DIRECTORY
from datatools.models.training.trainer import TrainingJob, train_shard
from datatools.runtime import pools

_MAX_BATCH_HALVINGS = 3
_COLLECTIVE_TIMEOUT = timedelta(hours=6)  # The other processes wait while rank 0 validates.


def launch_training(job: TrainingJob, devices: Sequence[torch.device]) -> list[Finding]:
    """When memory runs out, halve the batch and continue from the last checkpoint."""
    scratch_directory = job.run_directory.resolve() / SCRATCH_DIRECTORY
    scratch_directory.mkdir(exist_ok=True)
    job.task.prepare_data(scratch_directory)
    min_batch_size = max(job.batch_size >> _MAX_BATCH_HALVINGS, len(devices))
    while True:
        try:
            if len(devices) == 1:
                return train_shard(job, Shard(devices[0], job.batch_size))
            return _train_in_processes(job, devices, scratch_directory)
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
            if job.batch_size // 2 < min_batch_size:
                raise DatatoolsError(_describe_memory_failure(job, len(devices))) from error
        job = replace(job, batch_size=job.batch_size // 2)
        log_message(f"warning: Out of memory. Trying again with --batch {job.batch_size}.")
        gc.collect()
        torch.cuda.empty_cache()


def _describe_memory_failure(job: TrainingJob, device_count: int) -> str:
    message = f"Training ran out of memory at --batch {job.batch_size}."
    command = format_resume_command(job.run_directory)
    if job.batch_size // 2 >= device_count:
        message += f" Continue with `{command} --batch {job.batch_size // 2}`,"
    else:
        message += f" Free some memory and continue with `{command}`,"
    return f"{message} or train again with a lower --imgsz."


def _train_in_processes(job: TrainingJob, devices: Sequence[torch.device], scratch_directory: Path) -> list[Finding]:
    rendezvous = Path(tempfile.mkdtemp(dir=scratch_directory), "rendezvous")
    batch_size = max(job.batch_size // len(devices), 1)
    thread_count = max(torch.get_num_threads() // len(devices), 1)
    shards = [Shard(device, batch_size, rank, len(devices)) for rank, device in enumerate(devices)]
    with pools.open_process_pool(len(devices)) as pool:
        futures = [pool.submit(_run_worker, job, s, rendezvous, thread_count) for s in shards]
        try:
            findings = [finding for future in as_completed(futures) for finding in future.result()]
        except BrokenProcessPool as error:
            raise DatatoolsError(
                "A training process was killed, which usually means that the host ran out of"
                f" memory. Continue with: {format_resume_command(job.run_directory)}"
                " --set cache=false"
            ) from error
    return list(dict.fromkeys(findings))


def _run_worker(job: TrainingJob, shard: Shard, rendezvous: Path, thread_count: int) -> list[Finding]:
    torch.set_num_threads(thread_count)
    has_nccl = shard.device.type == "cuda" and distributed.is_nccl_available()
    if shard.device.type == "cuda":
        torch.cuda.set_device(shard.device)
    distributed.init_process_group(
        "cpu:gloo,cuda:nccl" if has_nccl else "gloo",
        store=distributed.FileStore(str(rendezvous), shard.world_size),
        rank=shard.rank,
        world_size=shard.world_size,
        timeout=_COLLECTIVE_TIMEOUT,
    )
    # After an error the group stays open, so that the parent sees that error before any other.
    findings = train_shard(job, shard)
    distributed.destroy_process_group()
    return findings

"""The processes that ``torchrun`` started. Without it there is one, and nothing here waits."""

import atexit
import os
from typing import Any

import torch
from torch import Tensor, distributed


def rank() -> int:
    """This process's number, from 0."""
    return _from_torchrun("RANK", 0)


def world_size() -> int:
    """The number of processes."""
    return _from_torchrun("WORLD_SIZE", 1)


def local_rank() -> int:
    """This process's number on its machine."""
    return _from_torchrun("LOCAL_RANK", 0)


def local_size() -> int:
    """The number of processes on this machine."""
    return _from_torchrun("LOCAL_WORLD_SIZE", 1)


def join() -> None:
    """Make the process group, unless there is one already. It lasts until the process ends."""
    if world_size() == 1 or distributed.is_initialized():
        return
    if local_rank() < torch.cuda.device_count():
        torch.cuda.set_device(local_rank())
    with_nccl = torch.cuda.is_available() and distributed.is_nccl_available()
    distributed.init_process_group("cpu:gloo,cuda:nccl" if with_nccl else "gloo")
    atexit.register(_leave)


def barrier() -> None:
    """Wait until every rank is here."""
    gather(None)


def gather(value: Any) -> list[Any]:
    """Every rank's value, in order. Tensors in it must be on the CPU."""
    values = [value] * world_size()
    if len(values) > 1:
        join()
        distributed.all_gather_object(values, value)
    return values


def gather_rows(own: Tensor, sizes: list[int]) -> Tensor:
    """A whole batch from each rank's ``sizes[rank]`` rows. Gradients reach this rank's rows."""
    if own.shape[:1] != (sizes[rank()],):
        raise ValueError(
            "under torchrun the first axis of every output and target must be the batch, "
            f"but one has shape {list(own.shape)} for {sizes[rank()]} samples"
        )
    padded = own.new_zeros(max(sizes), *own.shape[1:])
    padded[: len(own)] = own.detach()
    parts = [torch.empty_like(padded) for _ in sizes]
    distributed.all_gather(parts, padded)
    parts[rank()] = own
    whole = torch.cat([part[:size] for part, size in zip(parts, sizes, strict=True)])
    if whole.requires_grad:
        # DDP takes the mean of the ranks' gradients, and these are terms of a sum.
        whole.register_hook(lambda gradient: gradient * len(sizes))
    return whole


def copy_from_first(tensors: list[Tensor]) -> None:
    """Overwrite tensors with rank 0's."""
    for tensor in tensors if world_size() > 1 else ():
        received = tensor.contiguous()
        distributed.broadcast(received, 0)
        tensor.copy_(received)


def _from_torchrun(variable: str, otherwise: int) -> int:
    # SLURM and other launchers set some of the same variables for unrelated tasks.
    launched = distributed.is_available() and distributed.is_torchelastic_launched()
    return int(os.environ[variable]) if launched else otherwise


def _leave() -> None:
    if distributed.is_initialized():
        distributed.destroy_process_group()

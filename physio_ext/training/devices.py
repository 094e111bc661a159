"""Where a network trains: its device, and Lightning's Fabric for one process or several."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import torch

from physio_ext.training import ranks

if TYPE_CHECKING:
    from lightning.fabric import Fabric


def choose_device(device: str | torch.device | None) -> torch.device:
    """The device that ``fit``'s argument means. Under ``torchrun`` each rank has its own GPU."""
    name = str(device or ("cuda" if torch.cuda.is_available() else "cpu"))
    kind, _, number = name.partition(":")
    if kind not in ("cpu", "cuda") or not (number or "0").isdecimal():
        raise ValueError(f"device must be None, 'cpu', 'cuda' or 'cuda:N', got {device!r}")
    if kind == "cpu":
        return torch.device("cpu")
    index = ranks.local_rank() if ranks.world_size() > 1 else int(number or 0)
    if index >= (count := torch.cuda.device_count()):
        raise ValueError(
            f"device cuda:{index} is needed, but torch finds {count} GPU(s); use 'cpu'"
        )
    return torch.device("cuda", index)


def launch(device: torch.device) -> "Fabric":
    """A Fabric on this device, with DDP under ``torchrun``. Predicting never imports it."""
    from lightning.fabric import Fabric
    from lightning.fabric.plugins.environments import LightningEnvironment, TorchElasticEnvironment
    from lightning.fabric.strategies import DDPStrategy

    ranks.join()
    with _quiet():
        if ranks.world_size() == 1:
            fabric = Fabric(
                accelerator=device.type,
                devices=[device.index] if device.type == "cuda" else 1,
                # In a SLURM job Lightning would otherwise join the job's other tasks.
                plugins=[LightningEnvironment()],
            )
        else:
            fabric = Fabric(
                accelerator=device.type,
                devices=ranks.local_size(),
                num_nodes=ranks.world_size() // ranks.local_size(),
                strategy=DDPStrategy(find_unused_parameters=True),
                plugins=[TorchElasticEnvironment()],
            )
        fabric.launch()
    return fabric


@contextmanager
def _quiet() -> Iterator[None]:
    """Hide Lightning's banners and tips."""
    loggers = [logging.getLogger(name) for name in ("lightning.pytorch", "lightning.fabric")]
    levels = [logger.level for logger in loggers]
    try:
        for logger in loggers:
            logger.setLevel(logging.ERROR)
        yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)

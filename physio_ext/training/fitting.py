"""The one function that trains a network."""

import hashlib
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from physio_ext.training import ranks
from physio_ext.training.batches import Data, Samples, shuffled_epochs
from physio_ext.training.checkpoints import Checkpoint
from physio_ext.training.devices import choose_device, launch
from physio_ext.training.loop import Loop, Loss, Metric, OptimizerFactory
from physio_ext.training.losses import binary_cross_entropy
from physio_ext.training.nested import map_leaves
from physio_ext.training.progress import Display
from physio_ext.training.seeds import generator_states, restore_generators, seeded
from physio_ext.training.stopping import BestWeights


@dataclass(frozen=True)
class History:
    """How a run went. If the loss has one value a member, the first four gain an axis of them."""

    train_loss: np.ndarray  #: [epochs]
    validation_loss: np.ndarray  #: [epochs]; empty without validation data
    best_epoch: np.ndarray  #: the epoch whose weights the model holds, counted from 1
    stopped_early: np.ndarray  #: whether patience ran out
    seconds: np.ndarray  #: [epochs]: the time so far at each one's end, validation included
    metric: np.ndarray  #: [epochs]; empty without a metric

    @property
    def n_epochs(self) -> int:
        """The number of epochs that ran."""
        return len(self.train_loss)


def fit(
    model: nn.Module,
    train: Data,
    validation: Data | None = None,
    *,
    loss: Loss = binary_cross_entropy,
    optimizer: OptimizerFactory = torch.optim.Adam,
    batch_size: int = 32,
    epoch_size: int | None = None,
    max_epochs: int = 100,
    patience: int | None = 10,
    min_delta: float = 0.0,
    average: float = 0.0,
    metric: Metric | None = None,
    seed: int = 0,
    device: str | torch.device | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool = False,
) -> History:
    """Train ``model`` in place, and leave it in evaluation mode on the device where it was.

    Under ``torchrun`` every rank must make the same call, and they share each batch.

    Args:
        model: Called as ``model(*inputs)`` on a tuple, and ``model(inputs)`` on a tensor or dict.
        train: ``(inputs, targets)`` as tensors, or any object with a length whose items are such
            pairs. If it has ``batch(rows)``, that cuts whole batches, of arrays or tensors.
        validation: The same. With it, the model ends with the weights of its best epoch; without
            it, with those of the last of ``max_epochs``.
        loss: ``loss(outputs, targets)``, a mean over the batch. It may return one value for each
            independent member of a model whose weights all have the member as their first axis.
            Each member then stops by itself and keeps its own best epoch.
        optimizer: Makes an optimiser from the parameters, or one with schedules in a form that
            Lightning's ``configure_optimizers`` may return.
        batch_size: Samples in a step, over all ranks.
        epoch_size: Samples in an epoch; by default all. Each epoch carries on through the
            shuffled data from where the last one stopped.
        max_epochs: The most epochs.
        patience: Stop after this many epochs without improvement. ``None`` runs ``max_epochs``.
        min_delta: The fall in validation loss that counts as an improvement.
        average: If above 0, the decay a step of a moving average of the weights and buffers. The
            average is then what is validated and kept.
        metric: ``metric(outputs, targets)`` of the whole validation set, as CPU tensors. It is
            recorded each epoch.
        seed: Fixes shuffling and dropout. The caller's random generators are left as they were.
        device: "cpu" or "cuda"; by default a GPU if there is one.
        checkpoint: A file in which to keep the run's state. If it exists, the run resumes from it.
        progress: Show progress on standard error.

    Raises:
        DivergenceError: When a loss is NaN or infinite.
    """
    counts = {
        "batch_size": batch_size,
        "epoch_size": epoch_size,
        "max_epochs": max_epochs,
        "patience": patience,
    }
    for name, count in counts.items():
        if count is not None and count < 1:
            raise ValueError(f"{name} must be at least 1, got {count}")
    if not 0 <= average < 1:
        raise ValueError(f"average must be at least 0 and below 1, got {average}")
    if metric and validation is None:
        raise ValueError("metric needs validation data")
    samples = Samples(train, "train")
    held_out = None if validation is None else Samples(validation, "validation")
    fabric = launch(choose_device(device))

    # Each rank drops out other units.
    with seeded(seed + ranks.rank()), _borrowed(model):
        loop = Loop(fabric, model, loss, optimizer, average, batch_size)
        run = _Run(loop, BestWeights(patience, min_delta), max_epochs)
        file = None
        if checkpoint is not None:
            settings = counts | {"min_delta": min_delta, "average": average, "seed": seed}
            data = {"train": _identify(samples), "validation": _identify(held_out)}
            file = Checkpoint(checkpoint, settings | data | _describe(loop, metric))
            if state := file.read():
                run.load_state_dict(state)
        orders = shuffled_epochs(samples.size, epoch_size or samples.size, batch_size, seed)
        orders = islice(orders, len(run.epochs), None)
        title = getattr(metric, "__name__", "metric").strip("_<>")
        with Display(progress and ranks.rank() == 0, max_epochs, title) as display:
            while not run.finished:
                run.add_epoch(samples, next(orders), held_out, metric, display)
                if file and (run.finished or file.is_due()):
                    file.write(run.state_dict())
        return run.conclude()


class _Run:
    """The epochs so far, and the best of them."""

    def __init__(self, loop: Loop, best: BestWeights, max_epochs: int) -> None:
        self.loop, self.best, self.max_epochs = loop, best, max_epochs
        self.epochs: list[dict[str, Tensor]] = []

    @property
    def finished(self) -> bool:
        return len(self.epochs) == self.max_epochs or bool(self.best.stopped.all())

    def add_epoch(
        self,
        samples: Samples,
        rows: np.ndarray,
        held_out: Samples | None,
        metric: Metric | None,
        display: Display,
    ) -> None:
        loop, epoch, start = self.loop, len(self.epochs) + 1, time.perf_counter()
        results = {"train_loss": loop.train(samples, rows, epoch, display.step)}
        if held_out:
            with loop.average.applied():
                results |= loop.validate(held_out, metric, epoch)
                self.best.update(loop.model, results["validation_loss"], epoch)
        loop.optimization.advance("epoch", epoch, results)
        seconds = ranks.gather(time.perf_counter() - start)[0]
        self.epochs.append(results | {"seconds": torch.tensor(seconds, dtype=torch.float64)})
        display.epoch(epoch, results)

    def conclude(self) -> History:
        """Give the model the weights to keep."""
        loop, best = self.loop, self.best
        if best.state:
            loop.model.load_state_dict(best.state)
        else:
            loop.average.apply()
            loop.share_buffers()
        loop.check_weights()

        def column(name: str) -> np.ndarray:
            return np.array([epoch[name].numpy() for epoch in self.epochs if name in epoch])

        train_loss = column("train_loss")
        best_epoch = best.epoch if best.state else torch.full(train_loss.shape[1:], len(train_loss))
        return History(
            train_loss=train_loss,
            validation_loss=column("validation_loss"),
            best_epoch=best_epoch.numpy(),
            stopped_early=best.stopped.expand_as(best_epoch).numpy(),
            seconds=column("seconds").cumsum(),
            metric=column("metric"),
        )

    def state_dict(self) -> dict[str, Any]:
        return {
            "loop": self.loop.state_dict(),
            "best": self.best.state_dict(),
            "epochs": self.epochs,
            "generators": ranks.gather(generator_states(self.loop.fabric.device)),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.loop.load_state_dict(state["loop"])
        self.best.load_state_dict(state["best"])
        self.epochs = state["epochs"]
        restore_generators(state["generators"][ranks.rank()], self.loop.fabric.device)


@contextmanager
def _borrowed(model: nn.Module) -> Iterator[None]:
    """However training ends, the model returns to its device, in evaluation mode."""
    home = next((x.device for x in chain(model.parameters(), model.buffers())), None)
    try:
        with torch.enable_grad():
            yield
    finally:
        model.zero_grad()
        model.to(home).eval()


def _describe(loop: Loop, metric: Metric | None) -> dict[str, Any]:
    """What a checkpoint must share with this run, besides the numbers and the data."""
    weights = loop.model.state_dict(keep_vars=True)
    shapes = {name: (x.shape, x.dtype, x.requires_grad) for name, x in weights.items()}
    return {
        "model": (repr(loop.model), shapes),
        "optimizer": loop.optimization.describe(),
        "loss": loop.loss,
        "metric": metric,
        "ranks": loop.world_size,
    }


def _identify(samples: Samples | None) -> tuple[int, str] | None:
    """The data's size and a hash of some targets, which tell one fold from another."""
    if samples is None:
        return None
    digest = hashlib.sha256()
    with seeded(0):  # a dataset may draw random numbers
        _, targets = samples.cut(np.arange(0, samples.size, samples.size // 256 + 1))
    map_leaves(lambda leaf: digest.update(repr(leaf.tolist()).encode()), targets)
    return samples.size, digest.hexdigest()

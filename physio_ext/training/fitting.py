"""The one function that trains a network."""

import logging
import random
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities.seed import isolate_rng
from rich.console import Console
from torch import Tensor, nn

from physio_ext.training.batches import Data, make_loader
from physio_ext.training.losses import binary_cross_entropy
from physio_ext.training.stopping import BestWeights

Loss = Callable[[Any, Tensor], Tensor]
OptimizerFactory = Callable[[Iterator[nn.Parameter]], Any]


class DivergenceError(FloatingPointError):
    """The loss or the weights stopped being finite."""


@dataclass(frozen=True)
class History:
    """How a run went. Each array has a last axis of members if the loss has one value a member."""

    train_loss: np.ndarray  #: [epochs]
    validation_loss: np.ndarray  #: [epochs]; empty without validation data
    best_epoch: np.ndarray  #: the epoch whose weights the model holds, counted from 1
    stopped_early: np.ndarray  #: whether patience ran out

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
    max_epochs: int = 100,
    patience: int | None = 10,
    min_delta: float = 0.0,
    seed: int = 0,
    progress: bool = False,
) -> History:
    """Train ``model`` in place on the CPU, and leave it in evaluation mode.

    Args:
        model: Called as ``model(*inputs)`` on a tuple, and ``model(inputs)`` on a tensor or dict.
        train: ``(inputs, targets)`` as tensors, or a ``Dataset`` of such pairs.
        validation: The same. With it, the model ends with the weights of its best epoch; without
            it, with those of the last of ``max_epochs``.
        loss: ``loss(outputs, targets)``, a mean over the batch. It may return one value for each
            independent member of a model whose weights all have the member as their first axis.
            Each member then stops by itself and keeps its own best epoch.
        optimizer: Makes an optimiser from the parameters, or anything else that Lightning's
            ``configure_optimizers`` may return, such as an optimiser with a schedule.
        batch_size: Samples in a step.
        max_epochs: The most passes over ``train``.
        patience: Stop after this many epochs without improvement. ``None`` runs ``max_epochs``.
        min_delta: The fall in validation loss that counts as an improvement.
        seed: Fixes shuffling and dropout. The caller's random generators are left as they were.
        progress: Print each epoch's losses to standard error.

    Raises:
        DivergenceError: As soon as a loss is NaN or infinite.
    """
    counts = {"batch_size": batch_size, "max_epochs": max_epochs, "patience": patience}
    for name, count in counts.items():
        if count is not None and count < 1:
            raise ValueError(f"{name} must be at least 1, got {count}")
    batches = make_loader(train, "train", batch_size, seed)
    held_out = None if validation is None else make_loader(validation, "validation", batch_size)

    best = BestWeights(patience, min_delta)
    task = _Task(model, loss, optimizer, best, progress).train()
    with seeded(seed), _quiet(), TemporaryDirectory() as root:
        trainer = Trainer(
            # In a SLURM job Lightning would join the job's other tasks, and resume from any
            # checkpoint in the working directory.
            plugins=[LightningEnvironment()],
            default_root_dir=root,
            accelerator="cpu",
            devices=1,
            max_epochs=max_epochs,
            limit_val_batches=0 if validation is None else None,
            num_sanity_val_steps=0,
            logger=False,
            enable_checkpointing=False,
            enable_model_summary=False,
            enable_progress_bar=False,
        )
        trainer.fit(task, batches, held_out)
    if best.state:
        model.load_state_dict(best.state)
    model.eval()
    if not all(parameter.isfinite().all() for parameter in model.parameters()):
        raise DivergenceError("training diverged: the last step left weights that are not finite")

    train_loss = np.array(task.losses["training"])
    best_epoch = best.epoch if best.state else torch.full(train_loss.shape[1:], len(train_loss))
    return History(
        train_loss=train_loss,
        validation_loss=np.array(task.losses["validation"]),
        best_epoch=best_epoch.numpy(),
        stopped_early=best.stopped.expand_as(best_epoch).numpy(),
    )


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the global generators of torch, NumPy and Python, and put them back afterwards."""
    with isolate_rng():
        torch.manual_seed(seed)
        np.random.seed(seed)  # noqa: NPY002 (a user's dataset may draw from it)
        random.seed(seed)
        yield


@contextmanager
def _quiet() -> Iterator[None]:
    """Hide Lightning's banners, tips and advice, but not the warnings of the user's own code."""
    loggers = [logging.getLogger(name) for name in ("lightning.pytorch", "lightning.fabric")]
    levels = [logger.level for logger in loggers]
    try:
        for logger in loggers:
            logger.setLevel(logging.ERROR)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"lightning\.")
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


class _Task(LightningModule):
    """A model with its loss and optimiser. Sums losses itself: ``log`` takes only scalars."""

    def __init__(
        self,
        model: nn.Module,
        loss: Loss,
        optimizer: OptimizerFactory,
        best: BestWeights,
        progress: bool,
    ) -> None:
        super().__init__()
        self.model = model
        self.loss = loss
        self.make_optimizer = optimizer
        self.best = best
        self.console = Console(stderr=True, highlight=False) if progress else None
        self.batches: dict[str, list[tuple[Tensor, int]]] = {"training": [], "validation": []}
        self.losses: dict[str, list[np.ndarray]] = {"training": [], "validation": []}

    def configure_optimizers(self) -> Any:
        return self.make_optimizer(self.model.parameters())

    def training_step(self, batch: Any, _: int) -> Tensor:
        # A sum, not a mean, gives each member the gradient that it would have alone.
        return self._batch_loss(batch, "training").sum()

    def validation_step(self, batch: Any, _: int) -> None:
        self._batch_loss(batch, "validation")

    def on_validation_epoch_end(self) -> None:
        self.best.update(self.model, self._epoch_loss("validation"), self.current_epoch + 1)
        self.trainer.should_stop = bool(self.best.stopped.all())

    def on_train_epoch_end(self) -> None:
        self._epoch_loss("training")
        if self.console:
            parts = [f"{stage} loss {x[-1].mean():.4g}" for stage, x in self.losses.items() if x]
            self.console.print(f"epoch {self.current_epoch + 1}: {', '.join(parts)}")

    def _batch_loss(self, batch: Any, stage: str) -> Tensor:
        inputs, targets = batch
        outputs = self.model(*inputs) if isinstance(inputs, tuple | list) else self.model(inputs)
        loss = self.loss(outputs, targets)
        if not loss.isfinite().all():
            raise DivergenceError(
                f"training diverged: the {stage} loss is not finite in epoch "
                f"{self.current_epoch + 1}; lower the learning rate, or look for NaN in the data"
            )
        self.batches[stage].append((loss.detach(), len(targets)))
        return loss

    def _epoch_loss(self, stage: str) -> Tensor:
        losses, sizes = zip(*self.batches[stage], strict=True)
        self.batches[stage].clear()
        mean = torch.stack(losses).cpu().double().movedim(0, -1) @ torch.tensor(sizes).double()
        mean /= sum(sizes)
        self.losses[stage].append(mean.numpy())
        return mean

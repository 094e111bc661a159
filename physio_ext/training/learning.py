"""From one split of a cohort to a predictor. Its test patients are never passed in."""

import copy
import math
import time
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import roc_auc_score
from torch import Tensor, nn

from physio_ext.cohorts import STATIC, Cohort
from physio_ext.cohorts.thinning import spread_rows
from physio_ext.models import SwitchingVAR
from physio_ext.training import ranks
from physio_ext.training.calibration import Calibrator
from physio_ext.training.devices import choose_device
from physio_ext.training.fitting import History, fit
from physio_ext.training.losses import binary_cross_entropy, root_mean_squared_error
from physio_ext.training.networks import Network, SVARNetwork, create_network
from physio_ext.training.predictor import Predictor
from physio_ext.training.recipes import Recipe, epoch_size
from physio_ext.training.scaling import spread_batches
from physio_ext.training.seeds import seeded
from physio_ext.training.seen import remember

CHECKPOINTS = ("checkpoint.pt", "checkpoint-fine-tuning.pt")
_EM_SAMPLES, _EM_ITERATIONS, _EM_TOLERANCE = 2**20, 100, 1e-4


def learn(
    model: str | nn.Module,
    train: Cohort,
    validation: Cohort,
    recipe: Recipe,
    *,
    folder: Path | None = None,
    device: str | None = None,
    progress: bool = False,
) -> Predictor:
    """Scale and fit on `train`; stop, calibrate and set the threshold on `validation`.

    With a `folder`, training keeps its `CHECKPOINTS` there, and resumes from them.
    """
    task, start = train.task, time.perf_counter()
    with seeded(recipe.seed):
        network = create_network(model, task, recipe.settings, recipe.extras)
    network.scaler.fit(train)
    if isinstance(network, SVARNetwork):
        _learn_modes(network, train, recipe.seed, choose_device(device), progress)
    size = epoch_size(len(train), task)
    # Scoring every overlapping validation window would take longer than the epoch.
    watched = _Spread(validation, max(round(len(validation) * size / len(train)), size // 2))

    def run(recipe: Recipe, checkpoint: str) -> History:
        return fit(
            network,
            train,
            watched,
            loss=root_mean_squared_error if task.is_regression else binary_cross_entropy,
            metric=_mape if task.is_regression else _auroc,
            optimizer=recipe.make_optimizer,
            batch_size=recipe.batch_size,
            epoch_size=size,
            max_epochs=recipe.max_epochs,
            patience=recipe.patience or None,
            min_delta=1e-4,
            average=recipe.average,
            seed=recipe.seed,
            device=device,
            checkpoint=folder and folder / checkpoint,
            progress=progress,
        )

    history = run(recipe, CHECKPOINTS[0])
    course: dict[str, Any] = {"history": _summary(history)}
    if recipe.fine_tune and isinstance(network, SVARNetwork):
        frozen = copy.deepcopy(network.state_dict())
        network.model.fine_tune()
        tuning = run(replace(recipe, learning_rate=recipe.learning_rate / 10), CHECKPOINTS[1])
        is_better = bool(tuning.validation_loss.min() < history.validation_loss.min())
        if not is_better:
            network.load_state_dict(frozen)
        course["fine_tuning"] = _summary(tuning) | {"kept": is_better}
    course["seconds"] = max(time.perf_counter() - start, history.seconds[-1])

    seen = remember(task.inputs, train, validation)
    predictor = Predictor(task, [network], Calibrator(), seen, course)
    if task.is_regression:
        return predictor
    outputs = predictor.to(choose_device(device)).outputs(validation)
    labels = validation.windows["label"].to_numpy()
    calibrator = Calibrator.of_logits(outputs, labels, recipe.sensitivity)
    return replace(predictor.to("cpu"), calibrator=calibrator)


class _Spread:
    """At most `count` of a cohort's windows, evenly spread."""

    def __init__(self, cohort: Cohort, count: int) -> None:
        self._cohort, self._rows = cohort, spread_rows(len(cohort), count)

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, row: int) -> Any:
        return self._cohort[self._rows[row]]

    def batch(self, rows: np.ndarray) -> Any:
        return self._cohort.batch(self._rows[rows])


def _learn_modes(
    network: Network, train: Cohort, seed: int, device: torch.device, progress: bool
) -> None:
    """EM on training windows, as the network will see them."""
    parts = []
    for signals in spread_batches(train, _EM_SAMPLES):
        tensors = {name: torch.from_numpy(values) for name, values in signals.items()}
        static = torch.zeros(len(next(iter(tensors.values()))), len(STATIC))
        parts.append(network.eval().arguments(tensors, static)[0])
    series = torch.cat(parts)
    svar = SwitchingVAR(
        network.settings["n_modes"],
        network.settings["order"],
        max_iter=_EM_ITERATIONS,
        tol=_EM_TOLERANCE,
        random_state=seed,
        progress=None if progress else False,
    )
    ranks.join()
    # The modes are features, which are useful long before EM has converged.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        svar.fit(series.mT.to(device), distributed=True)
    network.model.adopt(svar, series)


def _auroc(outputs: Tensor, labels: Tensor) -> float:
    return roc_auc_score(labels, outputs) if labels.min() < labels.max() else math.nan


def _mape(outputs: Tensor, labels: Tensor) -> float:
    return float(((outputs - labels) / labels).abs().mean())


def _summary(history: History) -> dict[str, Any]:
    """As JSON, which has no NaN."""
    columns = "train_loss", "validation_loss", "metric", "seconds"
    by_epoch = {name: getattr(history, name).tolist() for name in columns}
    by_epoch["metric"] = [None if math.isnan(value) else value for value in by_epoch["metric"]]
    return by_epoch | {"best_epoch": int(history.best_epoch)}

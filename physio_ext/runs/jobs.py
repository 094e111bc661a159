"""Training one model on some splits, in a folder from which it can resume.

Each fold is saved when it is finished, and the predictor of all folds last.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from rich.console import Console
from torch import nn

from physio_ext.cohorts import Split
from physio_ext.files import check_folder
from physio_ext.models.storage import MANIFEST
from physio_ext.runs.plans import (
    adopt_plan,
    check_plan,
    describe_module,
    plan_of,
    remove_checkpoints,
)
from physio_ext.training import ranks
from physio_ext.training.learning import learn
from physio_ext.training.loop import DivergenceError
from physio_ext.training.names import LABELS, SVAR_CNN, checked_name
from physio_ext.training.networks import create_network
from physio_ext.training.predictor import RECALIBRATED, Predictor
from physio_ext.training.recipes import Recipe
from physio_ext.training.seeds import seeded

_PACKAGES = ("physio-ext", "torch", "lightning", "numpy", "scipy", "scikit-learn")


@dataclass(frozen=True)
class Job:
    """A model with its recipe and splits. Without a `folder`, nothing is written."""

    model: str | nn.Module
    recipe: Recipe
    splits: Sequence[Split]
    folder: Path | None

    @classmethod
    def of(
        cls, model: str | nn.Module, splits: Sequence[Split], folder: Path | None, **options: Any
    ) -> "Job":
        name = None if isinstance(model, nn.Module) else checked_name(model)
        recipe = Recipe.of(name, splits[0].train.task, **options)
        return cls(
            name or model,
            replace(recipe, fine_tune=recipe.fine_tune and name == SVAR_CNN),
            splits,
            folder,
        )

    @property
    def label(self) -> str:
        return LABELS[self.model] if isinstance(self.model, str) else type(self.model).__name__

    def check(self, overwrite: bool, with_model: bool = True) -> None:
        """Raise, before anything is trained, if the model or the folder will not do."""
        if with_model:
            with seeded(0):
                create_network(self.model, self.splits[0].train.task, self.recipe.settings)
        if self.folder is not None:
            check_folder(self.folder, ())
            check_plan(self.folder, self._plan, overwrite)

    def run(
        self, device: str | None, progress: bool, title: str = "", afresh: bool = False
    ) -> list[Predictor]:
        """Each fold's predictor. `afresh` resumes nothing."""
        if self.folder is not None:
            adopt_plan(self.folder, self._plan, afresh)
        numbers = range(len(self.splits))
        return [self._fold(number, device, progress, title or self.label) for number in numbers]

    def finish(self, folds: Sequence[Predictor]) -> Predictor:
        """The predictor of the whole run."""
        if len(folds) == 1:
            return folds[0]
        predictor = Predictor.combined(folds, self._provenance | {"folds": len(folds)})
        if self.folder is not None and ranks.rank() == 0:
            predictor.save(self.folder)
        return predictor

    def _fold(self, number: int, device: str | None, progress: bool, title: str) -> Predictor:
        folder, n_folds = self.folder, len(self.splits)
        if folder is not None and n_folds > 1:
            folder /= f"fold-{number + 1}"
        is_done = folder is not None and (folder / MANIFEST).exists()
        title += f", fold {number + 1} of {n_folds}" * (n_folds > 1)
        say(progress, title + ": already trained" * is_done)
        if folder is not None and is_done:
            own = self.model if isinstance(self.model, nn.Module) else None
            predictor = Predictor.load(folder, module=own)
            if RECALIBRATED in predictor.provenance:  # Perhaps on the test patients.
                raise FileExistsError(
                    f"{folder / MANIFEST} was recalibrated; move it or choose another folder"
                )
            remove_checkpoints(folder)
            return predictor
        train, validation, _ = self.splits[number]
        try:
            predictor = learn(
                self.model,
                train,
                validation,
                self.recipe,
                folder=folder,
                device=device,
                progress=progress,
            )
        except DivergenceError:  # Resuming would only diverge again.
            remove_checkpoints(folder)
            raise
        predictor = replace(predictor, provenance=self._provenance | dict(predictor.provenance))
        if folder is not None and ranks.rank() == 0:
            predictor.save(folder)
        remove_checkpoints(folder)
        say(progress, f"{title}: trained in {predictor.provenance['seconds']:,.0f} s")
        return predictor

    @cached_property
    def _options(self) -> dict[str, Any]:
        return json.loads(json.dumps(asdict(self.recipe), default=lambda number: number.item()))

    @cached_property
    def _provenance(self) -> dict[str, Any]:
        cohort = self.splits[0].train
        return {"options": self._options, "simulated": cohort.simulated, "versions": versions()}

    @cached_property
    def _plan(self) -> dict[str, Any]:
        model = self.model if isinstance(self.model, str) else describe_module(self.model)
        return plan_of(model, self.splits) | self._options


def say(progress: bool, text: str) -> None:
    if progress and ranks.rank() == 0:
        Console(stderr=True, markup=False, highlight=False).print(text)


def versions() -> dict[str, str]:
    found = {}
    for package in _PACKAGES:
        with suppress(PackageNotFoundError):
            found[package] = version(package)
    return found

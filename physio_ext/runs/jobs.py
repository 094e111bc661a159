"""Training one model on some splits, in a folder from which it can resume.

The folder's `plan.json` says what is being trained. Each fold is saved when it is finished, and
the predictor of all folds last.
"""

import dis
import hashlib
import inspect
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
from physio_ext.evaluation import OUTPUTS
from physio_ext.files import check_folder, remove_files, write_whole
from physio_ext.models.storage import MANIFEST, remove_model
from physio_ext.training import ranks
from physio_ext.training.learning import CHECKPOINTS, learn
from physio_ext.training.loop import DivergenceError
from physio_ext.training.names import LABELS, SVAR_CNN, checked_name
from physio_ext.training.networks import create_network
from physio_ext.training.predictor import RECALIBRATED, Predictor
from physio_ext.training.recipes import Recipe
from physio_ext.training.seeds import seeded

PLAN, _FORMAT = "plan.json", "physio_ext.train 1"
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
            _remove_checkpoints(folder)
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
            _remove_checkpoints(folder)
            raise
        predictor = replace(predictor, provenance=self._provenance | dict(predictor.provenance))
        if folder is not None and ranks.rank() == 0:
            predictor.save(folder)
        _remove_checkpoints(folder)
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
        model = self.model if isinstance(self.model, str) else _described(self.model)
        return plan_of(model, self.splits) | self._options


def plan_of(model: str, splits: Sequence[Split]) -> dict[str, Any]:
    parts = [[part.fingerprint for part in split] for split in splits]
    cohort = _digest(json.dumps([splits[0].train.task.to_json(), parts]).encode())
    return {"format": _FORMAT, "model": model, "cohort or split": cohort}


def _described(module: nn.Module) -> str:
    """Its layers and its own `forward`s. Not its weights, since a rerun script draws others."""
    steps = [
        _steps(inspect.unwrap(type(layer).forward))
        for layer in module.modules()
        if not type(layer).__module__.startswith(("torch.", "physio_ext."))
    ]
    return f"{module!r} {_digest(repr(steps).encode())}"


def _steps(code: Any) -> list[Any]:
    """A function's instructions, which comments and its place in a file do not change."""
    return [
        (step.opname, _steps(step.argval) if inspect.iscode(step.argval) else step.argval)
        for step in dis.get_instructions(code)
        if not isinstance(step.argval, frozenset)  # Its order differs between processes.
    ]


def say(progress: bool, text: str) -> None:
    if progress and ranks.rank() == 0:
        Console(stderr=True, markup=False, highlight=False).print(text)


def versions() -> dict[str, str]:
    found = {}
    for package in _PACKAGES:
        with suppress(PackageNotFoundError):
            found[package] = version(package)
    return found


def check_plan(folder: Path, plan: dict[str, Any], overwrite: bool) -> None:
    """Raise if carrying out a plan in a folder would cost anything that is there."""
    old = _read_plan(folder)
    results = [each / name for each in _parts(folder) for name in (MANIFEST, *CHECKPOINTS)]
    results = [path for path in results if path.exists()]
    if results and old is None:
        raise FileExistsError(f"{results[0]} is not from train; move it or choose another folder")
    has_results = results or any((folder / name).exists() for name in OUTPUTS)
    if has_results and old and old != plan and not overwrite:
        changed = [key for key, value in plan.items() if key in old and old[key] != value]
        raise FileExistsError(
            f"{folder} holds a run that differs in {', '.join(changed)}; "
            "choose another folder, or replace it with overwrite=True"
        )


def adopt_plan(folder: Path, plan: dict[str, Any], afresh: bool = False) -> None:
    """Make the folder this plan's. What it holds of another plan is removed."""
    ranks.barrier()  # Every rank has checked the folder before the first changes it.
    if ranks.rank() == 0 and (afresh or _read_plan(folder) != plan):
        _remove_run(folder)
        folder.mkdir(parents=True, exist_ok=True)
        write_whole(folder / PLAN, json.dumps(plan, indent=2).encode())
    ranks.barrier()


def check_no_run(folder: Path) -> None:
    if (folder / PLAN).exists():
        raise FileExistsError(f"{folder} holds a run and its report; choose another folder")


def _remove_run(folder: Path) -> None:
    """Remove the report, models and checkpoints of an earlier plan, and nothing else."""
    if _read_plan(folder) is None:
        return
    remove_files(folder, OUTPUTS)
    for each in _parts(folder):
        remove_model(each)
        _remove_checkpoints(each)
        if each != folder:
            with suppress(OSError):
                each.rmdir()
    (folder / PLAN).unlink()


def _parts(folder: Path) -> list[Path]:
    return [folder, *folder.glob("fold-[0-9]*/")]


def _read_plan(folder: Path) -> dict[str, Any] | None:
    path = folder / PLAN
    if not path.exists():
        return None
    with suppress(ValueError, KeyError, TypeError):
        if (plan := json.loads(path.read_bytes()))["format"] == _FORMAT:
            return plan
    raise FileExistsError(f"{path} is damaged or not from train; move it or choose another folder")


def _remove_checkpoints(folder: Path | None) -> None:
    if folder is not None and ranks.rank() == 0:
        for name in CHECKPOINTS:
            for path in folder / name, *folder.glob(f".{name}.*.partial"):  # A kill leaves those.
                path.unlink(missing_ok=True)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]

"""The protocol of "Patient Prognosis from Vital Sign Time Series: Combining Convolutional Neural
Networks with a Dynamical Systems Approach".

Everything that is fitted, scalers included, is fitted inside ``_run_fold`` on training rows.
"""

import hashlib
import os
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import count
from math import floor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from rich.console import Console
from rich.progress import track
from scipy.special import logit
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import Tensor

from physio_ext.cohorts import (
    Cohort,
    SeriesCohort,
    detrend_and_fill,
    patient_folds,
    patient_holdout,
)
from physio_ext.cohorts.splits import require_patients
from physio_ext.evaluation import auroc, mode_odds_ratios
from physio_ext.evaluation.odds import OCCUPANCY_UNIT
from physio_ext.files import check_folder
from physio_ext.models import SVARCNN, SwitchingVAR
from physio_ext.models.storage import MANIFEST
from physio_ext.runs.commands import is_shown
from physio_ext.studies.svar_cnn_folds import Fold, Selection
from physio_ext.studies.svar_cnn_options import Options
from physio_ext.studies.svar_cnn_result import OUTPUTS, Result
from physio_ext.training import ranks
from physio_ext.training.fitting import fit
from physio_ext.training.seeds import seeded

__all__ = ["OUTPUTS", "Options", "Result", "run", "run_cohort"]

_EXAMPLES_PER_OUTCOME = 3


class _Plan(NamedTuple):
    """The row numbers of one fold, and the seed of what it draws."""

    train: np.ndarray
    test: np.ndarray
    fitting: np.ndarray  # the part of train that the CNNs learn from
    validation: np.ndarray  # the rest of train
    subsets: list[np.ndarray]  # positions within validation
    seed: int


def run(
    series: Iterable[ArrayLike],
    outcomes: ArrayLike,
    *,
    acuity: ArrayLike | None = None,
    patients: ArrayLike | None = None,
    **options: Any,
) -> Result:
    """Cross-validate the paper's five predictors of a binary outcome.

    Args:
        series: ``[T_i]`` or ``[T_i, D]`` arrays on one regular grid. NaN is a gap.
        outcomes: 0 or 1 for each series.
        acuity: A severity score for each series, NaN where unknown.
        patients: A patient id for each series. A patient's series never straddle a split.
        **options: ``out``, ``progress`` and the fields of ``Options``, as for ``run_cohort``.
    """
    return run_cohort(SeriesCohort(series, outcomes, acuity=acuity, patients=patients), **options)


def run_cohort(
    cohort: Cohort | SeriesCohort,
    *,
    out: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
    **options: Any,
) -> Result:
    """``run`` on a cohort, whose record names and attrition then appear in the outputs.

    Args:
        cohort: A stored mortality cohort, or series and what is known about them.
        out: A folder to save the result in. Finished folds are kept there, and not fitted again.
        progress: Show a bar over the folds. By default, only on a terminal.
        **options: Fields of ``Options``.
    """
    settings = Options(**options)
    cohort = SeriesCohort.from_store(cohort) if isinstance(cohort, Cohort) else cohort
    plans = _plan_folds(cohort, settings)
    if out is not None:
        check_folder(out, OUTPUTS)
    # One generator a series, so that no patient's noise depends on another's data.
    rngs = np.random.default_rng(settings.seed).spawn(len(cohort))
    series = list(map(detrend_and_fill, cohort.series, rngs))

    console = Console(stderr=True)
    steps = track(plans, "Folds", console=console) if is_shown(progress) else plans
    kept = None if out is None else Path(out, "runs", _identify(cohort, settings))
    folds = []
    for number, plan in enumerate(steps, 1):
        folder = kept and kept / f"fold-{number}"
        is_done = ranks.gather(folder is not None and (folder / MANIFEST).exists())[0]
        folds.append(
            Fold.load(folder) if folder and is_done else _run_fold(series, cohort, plan, settings)
        )
        if folder and not is_done and ranks.rank() == 0:
            folds[-1].save(folder)
    result = Result(cohort, settings, folds)
    if out is not None and ranks.rank() == 0:
        result.save(out)
    return result


def _identify(cohort: SeriesCohort, options: Options) -> str:
    """A name that differs whenever the folds' results could."""
    digest = hashlib.sha256(repr((options, [values.shape for values in cohort.series])).encode())
    for array in *cohort.series, cohort.outcomes, cohort.patients, cohort.acuity:
        digest.update(b"" if array is None else array.tobytes())
    return f"svar-cnn-{digest.hexdigest()[:16]}"


def _plan_folds(cohort: SeriesCohort, options: Options) -> list[_Plan]:
    outcomes, patients = cohort.outcomes, cohort.patients
    require_patients(
        outcomes,
        patients,
        _patients_needed(options),
        f"{options.n_folds} folds with {options.n_subsets} validation subsets",
    )
    folds = patient_folds(outcomes, patients, options.n_folds, options.seed)
    seeds = np.random.SeedSequence(options.seed).generate_state(options.n_folds).tolist()
    plans = []
    for (train, test), seed in zip(folds, seeds, strict=True):
        kept, held = patient_holdout(
            outcomes[train], patients[train], options.validation_fraction, seed
        )
        validation, subsets = train[held], [np.arange(len(held))]
        if options.n_subsets > 1:
            parts = patient_folds(
                outcomes[validation], patients[validation], options.n_subsets, seed
            )
            subsets = [subset for _, subset in parts]
        plans.append(_Plan(train, test, train[kept], validation, subsets, seed))
    return plans


def _patients_needed(options: Options) -> int:
    """The fewest patients with one outcome that put one in every fold and validation subset."""

    def suffice(n: int) -> bool:
        in_training = n * (options.n_folds - 1) // options.n_folds
        held = in_training * options.validation_fraction
        return floor(held) >= options.n_subsets and in_training - held >= 1

    return next(filter(suffice, count(options.n_folds)))


def _run_fold(
    series: list[np.ndarray], cohort: SeriesCohort, plan: _Plan, options: Options
) -> Fold:
    train, test, outcomes = plan.train, plan.test, cohort.outcomes
    scale = np.concatenate([series[row] for row in train]).std(0)
    if not scale.all():
        raise ValueError(f"channel {scale.argmin()} is constant in every training series")
    series = [(values / scale).astype(np.float32) for values in series]

    svar = SwitchingVAR(
        options.n_modes,
        options.order,
        n_init=options.em_starts,
        max_iter=options.em_iterations,
        tol=options.em_tol,
        random_state=plan.seed,
        progress=False,
    ).fit([series[row] for row in train], distributed=True)
    proportions = svar.mode_proportions(series)
    modes = mode_odds_ratios(proportions[train], outcomes[train], cohort.patients[train])
    order = modes["mode"].to_numpy()
    window = min(options.window, max(len(series[row]) for row in train))
    marginals = [values[-window:, order] for values in svar.predict_proba(series)]
    transitions = svar.transition_matrices(series)[:, order][:, :, order]

    images = {
        "raw_cnn": _images([values[-window:] for values in series], train),
        # A K × K kernel on a K × K matrix is a dense layer: K² channels of one step.
        "transitions_cnn": _images(list(transitions.reshape(len(series), 1, -1)), train),
        "svar_cnn": _images(marginals, train),
    }
    selections, risks = {}, {}
    for name, inputs in images.items():
        selections[name] = _select_cnn(inputs, outcomes, plan, options)
        risks[name] = _logits(selections[name].network, inputs[test], options).double().sigmoid()

    # Proportions share a unit, and standardising them would turn an unused mode into loud noise.
    regressions = {
        "proportions_lr": (LogisticRegression(max_iter=1000), proportions / OCCUPANCY_UNIT)
    }
    if cohort.acuity is not None and not np.isnan(cohort.acuity).all():
        imputer = SimpleImputer(strategy="median", keep_empty_features=True)
        pipeline = make_pipeline(imputer, StandardScaler(), LogisticRegression())
        regressions["acuity"] = pipeline, cohort.acuity[:, None]
    for name, (model, features) in regressions.items():
        model.fit(features[train].astype(np.float64), outcomes[train])
        risks[name] = model.predict_proba(features[test])[:, 1]

    shown = np.concatenate([test[outcomes[test] == y][:_EXAMPLES_PER_OUTCOME] for y in (0, 1)])
    return Fold(
        train=train,
        test=test,
        svar=svar,
        modes=modes,
        selections=selections,
        risks={name: np.asarray(values) for name, values in risks.items()},
        examples={row: marginals[row] for row in shown},
    )


def _images(series: Sequence[np.ndarray], train: np.ndarray) -> Tensor:
    """``[T_i, C]`` arrays as ``[B, C, L]``, aligned at their ends and standardised on ``train``.

    Channels share one scale, so that a rare mode is not magnified. A short series is padded in
    front with the training mean.
    """
    steps = np.concatenate([series[row] for row in train])
    mean = steps.mean(0, dtype=np.float64)
    # With this scale a step has unit length on average, whatever the number of channels.
    scale = np.sqrt(steps.var(0, dtype=np.float64).sum()) or 1.0
    length = max(map(len, series))
    images = np.zeros((len(series), len(mean), length), np.float32)
    for image, values in zip(images, series, strict=True):
        image[:, length - len(values) :] = ((values - mean) / scale).T
    return torch.from_numpy(images)


def _select_cnn(images: Tensor, outcomes: np.ndarray, plan: _Plan, options: Options) -> Selection:
    """Train every initialisation, and keep the one with the best mean AUROC on the subsets."""
    _, n_channels, length = images.shape
    with seeded(plan.seed):
        members = SVARCNN(n_channels, options.n_filters, min(options.width, length), options.n_init)
    # Starting at the base rate, no epoch goes into learning it.
    torch.nn.init.constant_(members.output_bias, logit(outcomes[plan.fitting].mean()))
    targets = torch.from_numpy(outcomes).float()
    validation = images[plan.validation]
    history = fit(
        members,
        (images[plan.fitting], targets[plan.fitting]),
        (validation, targets[plan.validation]),
        optimizer=partial(torch.optim.Adam, lr=options.learning_rate, fused=True),
        batch_size=options.batch_size,
        max_epochs=options.max_epochs,
        patience=options.patience,
        min_delta=1e-4,
        seed=plan.seed,
    )
    scores = _logits(members, validation, options).reshape(len(validation), -1).numpy()
    labels = outcomes[plan.validation]
    areas = np.mean([auroc(labels[rows], scores[rows]) for rows in plan.subsets], axis=0)
    chosen = int(areas.argmax())
    return Selection(members.member(chosen), chosen, areas, history)


@torch.no_grad()
def _logits(network: SVARCNN, images: Tensor, options: Options) -> Tensor:
    return torch.cat([network(batch) for batch in images.split(options.batch_size)])

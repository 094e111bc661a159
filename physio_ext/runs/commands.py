"""`px.train` and `px.evaluate`."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

from rich.console import Console
from torch import nn

from physio_ext.cohorts import Cohort, Split
from physio_ext.cohorts.durations import Duration, seconds
from physio_ext.cohorts.recordings import PathLike
from physio_ext.evaluation import OUTPUTS, Report, make_report
from physio_ext.files import check_folder, write_files
from physio_ext.runs.comparison import baseline_scores, compare, external_baseline_scores
from physio_ext.runs.jobs import Job, say, versions
from physio_ext.runs.plans import adopt_plan, check_no_run, check_plan, plan_of
from physio_ext.training import ranks
from physio_ext.training.devices import choose_device
from physio_ext.training.names import LABELS, SVAR_CNN
from physio_ext.training.predictor import Predictor

Model: TypeAlias = str | nn.Module


@dataclass(frozen=True)
class Run:
    """What `train` returns. Under `torchrun`, only the first rank has the report."""

    predictors: Mapping[str, Predictor]  #: by label
    report: Report | None

    @property
    def predictor(self) -> Predictor:
        """The first model's."""
        return next(iter(self.predictors.values()))


def train(
    cohort: Cohort | Split | PathLike,
    model: Model | Sequence[Model],
    out: PathLike | None = None,
    *,
    folds: int | None = None,
    test: float | None = None,
    validation: float | None = None,
    silence: Duration = "15min",
    device: str | None = None,
    overwrite: bool = False,
    progress: bool | None = None,
    **options: Any,
) -> Run:
    """Train on some patients, and report on the others against simple baselines.

    Args:
        cohort: A cohort or its folder, or a split of your own.
        model: A name such as "mvha", "svar-cnn" or "resnet-nl"; your own module, which is copied;
            or a list of these, for one report.
        out: The folder for the predictor and the report. The same call resumes there.
        folds: Test every patient once, over this many folds.
        test: Without folds, the share of patients to test on; 0.2 by default.
        validation: The share of the others that stop training and calibrate; 0.2 by default.
        silence: How long an alarm silences the next, in the report's replay.
        device: "cpu" or "cuda"; by default a GPU if there is one.
        overwrite: Replace a different run in `out`. Your own module is always trained anew.
        progress: Show it on standard error. By default, only on a terminal.
        options: docs/training.md lists them: `seed`, `max_epochs`, `learning_rate`, ...
    """
    quiet, place = seconds(silence, "silence", zero=True), choose_device(device)
    splits = make_splits(cohort, folds, test, validation, options.get("seed") or 0)
    folder = None if out is None else Path(out).expanduser()
    several: list[Any] = list(model) if isinstance(model, list | tuple) else [model]
    jobs = [Job.of(each, splits, folder, **options) for each in several]
    if not jobs or len({job.label.casefold() for job in jobs}) < len(jobs):
        raise ValueError(f"model must name each model once, got {[job.label for job in jobs]}")
    if options.get("fine_tune") and not any(job.recipe.fine_tune for job in jobs):
        raise ValueError(f"fine_tune is for {SVAR_CNN} alone")
    if folder is not None:
        check_folder(folder, OUTPUTS)
        if len(jobs) > 1:  # Each has its own plan, so that one can be added later.
            check_plan(folder, plan_of("several", splits), overwrite)
            jobs = [replace(job, folder=folder / job.label.casefold()) for job in jobs]
    for job in jobs:
        job.check(overwrite)
    verify(splits)
    if folder is not None and len(jobs) > 1:
        adopt_plan(folder, plan_of("several", splits))

    shown = is_shown(progress)
    # A plan cannot tell every change to a user's module, such as other initial weights.
    trained = {
        job.label: job.run(device, shown, afresh=overwrite and isinstance(job.model, nn.Module))
        for job in jobs
    }
    predictors = {job.label: job.finish(trained[job.label]) for job in jobs}
    if ranks.rank() != 0:
        return Run(predictors, None)
    say(shown, "Baselines and report")
    recipe = jobs[0].recipe
    scored = compare(
        splits,
        trained,
        baseline_scores(splits, recipe.seed, recipe.sensitivity),
        place,
        silence=quiet,
        provenance=provenance(trained, place),
    )
    report = make_report(scored, seed=recipe.seed)
    if folder is not None:
        write_files(folder, report.files())
    return Run(predictors, report)


def evaluate(
    run: Predictor | PathLike,
    cohort: Cohort | PathLike,
    out: PathLike | None = None,
    *,
    new_patients: bool = False,
    silence: Duration = "15min",
    device: str | None = None,
    seed: int = 0,
) -> Report:
    """Report on a trained model in another cohort, leaving out any patient that it has seen.

    The model is used as it is. The baselines are fitted on the cohort's patients.

    Args:
        new_patients: Says that a patient id that training also had is another person's.
    """
    quiet, place = seconds(silence, "silence", zero=True), choose_device(device)
    predictor = run if isinstance(run, Predictor) else Predictor.load(run)
    cohort = opened(cohort)
    predictor.check_cohort(cohort)
    if out is not None:
        check_folder(out := Path(out).expanduser(), OUTPUTS)
        check_no_run(out)
    notes = [
        "The baselines were fitted on this cohort: those of one input on all of it, and the others "
        "in folds by patient. The model was not, and keeps its own calibration and threshold."
    ]
    patients, left_out = set(cohort.records["patient"]), ""
    if seen := predictor.seen_in(cohort, by_id=not new_patients):
        by_id = len(seen) > len(predictor.seen_in(cohort, by_id=False))
        hint = " If their ids only happen to match, give new_patients=True." * by_id
        if seen == patients:
            raise ValueError(f"the run was fitted on all of this cohort's patients.{hint}")
        left_out = f"{len(seen):,} patients on whom the model was fitted are left out.{hint}"
        notes.append(left_out)
        cohort = cohort.select(patients - seen)
    if str(cohort.task) != str(predictor.task):
        notes.append(f"The model was trained for something else: {predictor.task}.")
    if predictor.provenance.get("simulated"):
        notes.append("The model was trained on simulated patients.")
    cohort.verify()

    if not cohort.task.is_regression and cohort.windows["label"].nunique() < 2:
        kind = "positive" if cohort.windows["label"].any() else "negative"
        raise ValueError(f"every window is {kind}, so nothing can be compared. {left_out}".strip())
    if not (splits := _baseline_folds(cohort, seed)):
        notes.append("There are too few patients to fit gradient boosting or any such baseline.")
    label = LABELS.get(predictor.name, predictor.name)
    sensitivity = predictor.provenance.get("options", {}).get("sensitivity")
    scored = compare(
        cohort,
        {label: [predictor]},
        external_baseline_scores(cohort, splits, seed, sensitivity),
        place,
        notes=notes,
        silence=quiet,
        provenance=provenance({label: [predictor]}, place),
    )
    report = make_report(scored, seed=seed)
    if out is not None:
        write_files(out, report.files())
    return report


def opened(cohort: Cohort | PathLike) -> Cohort:
    return cohort if isinstance(cohort, Cohort) else Cohort(cohort)


def make_splits(
    cohort: Cohort | Split | PathLike,
    folds: int | None,
    test: float | None,
    validation: float | None,
    seed: int,
) -> list[Split]:
    shares = {k: v for k, v in {"test": test, "validation": validation}.items() if v is not None}
    if isinstance(cohort, Split):
        if shares or folds is not None:
            raise ValueError("a Split is split already, so it takes no folds, test or validation")
        return [cohort]
    if folds is None:
        return [opened(cohort).split(**shares, seed=seed)]
    if test is not None:
        raise ValueError("give folds or test, not both: over folds every patient is tested")
    return opened(cohort).folds(folds, **shares, seed=seed)


def verify(splits: Sequence[Split]) -> None:
    """Raise if the parts are damaged or unlike, or one that is fitted on has a single outcome."""
    for part in splits[0]:
        part.verify()
    if len({(part.task.name, part.inputs) for part in splits[0]}) > 1:
        tasks = "; ".join(dict.fromkeys(str(part.task) for part in splits[0]))
        raise ValueError(f"a split's parts must have one task and the same inputs, got: {tasks}")
    _check_outcomes(splits)


def _check_outcomes(splits: Sequence[Split]) -> None:
    for split in () if splits[0].train.task.is_regression else splits:
        for name, part in ("training", split.train), ("validation", split.validation):
            if len(labels := part.windows["label"].unique()) < 2:
                kind = "positive" if labels[0] else "negative"
                raise ValueError(f"every {name} window is {kind}; more patients are needed")


def is_shown(progress: bool | None) -> bool:
    return Console(stderr=True).is_terminal if progress is None else progress


def provenance(models: Mapping[str, Sequence[Predictor]], device: object) -> dict[str, Any]:
    found: dict[str, Any] = {"versions": versions(), "device": str(device)}
    for label, predictors in models.items():
        courses = [
            each.provenance["history"] for each in predictors if "history" in each.provenance
        ]
        found[label] = {
            **predictors[0].provenance.get("options", {}),
            "settings": predictors[0].networks[0].settings,
            "epochs": [len(course["seconds"]) for course in courses],
            "best_epoch": [course["best_epoch"] for course in courses],
        }
    return found


def _baseline_folds(cohort: Cohort, seed: int) -> list[Split]:
    """Five folds, or two, or none, as the patients allow."""
    for n_folds, validation in (5, 0.25), (2, 0.5):
        with suppress(ValueError):
            _check_outcomes(splits := cohort.folds(n_folds, validation, seed))
            return splits
    return []

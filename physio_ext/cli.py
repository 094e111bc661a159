"""The ``physio-ext`` command. Commands import what they need, so that ``--help`` is quick."""

import warnings
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from physio_ext import cli_support as shared
from physio_ext.cli_support import Given, command, show_table
from physio_ext.cli_training import training_options
from physio_ext.studies.svar_cnn_options import Options

if TYPE_CHECKING:
    from physio_ext.evaluation import Report
    from physio_ext.studies.repeats import Result

app = typer.Typer(
    help="From bedside recordings to honestly evaluated early-warning models.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
study = typer.Typer(help="Run a paper's protocol on your data.", no_args_is_help=True)
app.add_typer(study, name="study")

Out = Annotated[Path, Option(help="The folder for the results.", metavar="DIR")]
CohortPath = Annotated[Path, Argument(help="A folder from `physio-ext cohort`.")]
RunPath = Annotated[Path, Argument(help="A folder from `physio-ext train`.")]
Silence = Annotated[str, Option(help="How long an alarm silences the next, in the report.")]
Device = Annotated[str | None, Option(help="cpu or cuda.")]
Repeats = Annotated[int, Option(help="Trainings of each network.")]


@command(app)
def demo(out: Out = Path("physio-ext-demo")) -> None:
    """Simulate raw recordings, train a model of each paper, and report on them."""
    from physio_ext.studies.demo import run

    _show_report(run(out, progress=True).report, out)


@app.command()
def doctor() -> None:
    """Print the build's facts, and check every kernel against its reference on each device."""
    from physio_ext.doctor import main

    raise typer.Exit(main())


@command(app, table=shared.table_options)
def inspect(
    path: Annotated[str, Argument(help="A WFDB record, a .vital file, a table or a folder.")],
    table: Given,
    plot: Annotated[
        Path | None, Option(help="Draw the (first) record: .png, .pdf or .svg.", metavar="FILE")
    ] = None,
    record: Annotated[str | None, Option(help="Only the record of this name.")] = None,
    channels: Annotated[str | None, Option(help="Only these, comma-separated.")] = None,
    start: Annotated[str, Option(help="From this time on, such as 90s or 2h.")] = "0",
    stop: Annotated[str | None, Option(help="Up to this time.")] = None,
) -> None:
    """Show the channels, rates, gaps and quality of recordings."""
    from physio_ext.cohorts.durations import seconds
    from physio_ext.io.inspection import inspect_path
    from physio_ext.io.selection import Selection

    selection = Selection(
        shared.names(channels),
        start=seconds(start, "start", zero=True),
        stop=None if stop is None else seconds(stop, "stop"),
    )
    typer.echo(inspect_path(path, selection, name=record, plot=plot, **table))


@command(
    app,
    inputs=shared.input_options,
    labels=shared.label_options,
    reading=shared.patient_options,
    outcomes=shared.outcome_options,
    table=shared.table_options,
)
def cohort(
    task: Annotated[str, Argument(help="hypotension, stroke-volume, injection or mortality.")],
    source: Annotated[list[str], Argument(help="Folders, recordings or tables.")],
    out: Annotated[Path, Option(help="The cohort's folder.", metavar="COHORT")],
    inputs: Given,
    labels: Given,
    reading: Given,
    outcomes: Given,
    table: Given,
    window: Annotated[str | None, Option(help="What a model sees, such as 20s or 30min.")] = None,
    jobs: Annotated[int | None, Option(help="Records at a time.")] = None,
) -> None:
    """Turn recordings into labelled windows. Running it again resumes or updates the cohort."""
    from physio_ext.cohorts import build

    options: Given = {"window": window, "n_jobs": jobs, "table_options": table}
    built = build(task, source, out, **inputs, **labels, **reading, **outcomes, **options)
    attrition = built.attrition.rename(columns=str.capitalize)
    show_table(attrition, "Attrition")
    failures = built.excluded.query("reason == 'unreadable'")
    lines = [f"Set aside: {detail}" for detail in failures["detail"][:10]]
    typer.echo("\n".join([*lines, *built.notes, repr(built), f"Cohort: {out}"]))


@command(app, options=training_options)
def train(
    cohort: CohortPath,
    model: Annotated[
        str, Option(help="mvha, svar-cnn, resnet-nl, vgg-cbam, ...; several, comma-separated.")
    ],
    out: Annotated[Path, Option(help="For the predictor and the report.", metavar="RUN")],
    options: Given,
    folds: Annotated[int | None, Option(help="Test every patient once, over so many.")] = None,
    fine_tune: Annotated[
        bool, Option("--fine-tune", help="Go on to train svar-cnn's modes too.")
    ] = False,
    silence: Silence = "15min",
) -> None:
    """Train a model and report on it. Running it again resumes."""
    from physio_ext import runs

    options |= {"folds": folds, "fine_tune": fine_tune, "silence": silence}
    _show_report(runs.train(cohort, shared.names(model) or (), out, **options).report, out)


@command(app)
def evaluate(
    run: RunPath,
    cohort: CohortPath,
    out: Out,
    new_patients: Annotated[
        bool, Option("--new-patients", help="An id that training also had is another person's.")
    ] = False,
    silence: Silence = "15min",
    device: Device = None,
    seed: Annotated[int, Option(help="For the baselines and the intervals.")] = 0,
) -> None:
    """Report on a trained run in another cohort."""
    from physio_ext import runs

    options: Given = {"new_patients": new_patients, "silence": silence, "device": device}
    _show_report(runs.evaluate(run, cohort, out, seed=seed, **options), out)


@command(app)
def recalibrate(
    run: RunPath,
    cohort: CohortPath,
    out: Annotated[Path, Option(help="A new folder, for the new run.", metavar="RUN")],
    sensitivity: Annotated[
        float | None, Option(help="Of the alarm threshold; by default the run's.")
    ] = None,
) -> None:
    """Fit a run's calibrator and threshold again, on another site's cohort."""
    from physio_ext.cohorts import Cohort
    from physio_ext.files import check_folder
    from physio_ext.models.storage import MANIFEST
    from physio_ext.training.predictor import Predictor

    check_folder(out, ())
    if (out / MANIFEST).exists():
        raise FileExistsError(f"{out} holds a {MANIFEST} already; choose another folder")
    Predictor.load(run).recalibrate(Cohort(cohort), sensitivity=sensitivity).save(out)
    typer.echo(f"Run: {out}")


@command(app, reading=shared.patient_options, table=shared.table_options)
def predict(
    run: RunPath,
    source: Annotated[list[str], Argument(help="Folders, recordings or tables.")],
    out: Annotated[Path, Option(help="Gets record, time (s) and score.", metavar="FILE")],
    reading: Given,
    table: Given,
    stride: Annotated[str | None, Option(help="Between scores; by default the cohort's.")] = None,
    device: Device = "cpu",
) -> None:
    """Score raw recordings at every step that has enough signal."""
    from physio_ext.files import check_table, csv_bytes, write_whole
    from physio_ext.training.predictor import Predictor

    check_table(out, "record,time,score")
    predictor = Predictor.load(run).to(device or "cpu")
    scores = predictor.predict(source, stride=stride, table_options=table, **reading)
    out.parent.mkdir(parents=True, exist_ok=True)
    write_whole(out, csv_bytes(scores))
    lines = [
        f"{predictor.task}: {len(scores):,} scores of {scores['record'].nunique():,} record(s)"
    ]
    if predictor.threshold is not None:
        lines.append(f"The alarm threshold is {predictor.threshold:.4g}.")
    if predictor.provenance.get("simulated"):
        lines.append("The model was trained on simulated patients.")
    typer.echo("\n".join([*lines, f"Scores: {out}"]))


@command(study, options=training_options)
def mvha(cohort: CohortPath, out: Out, options: Given, repeats: Repeats = 5) -> None:
    """MVHA against its five baselines. Running it again resumes."""
    from physio_ext.studies.mvha import run

    _show_study(run(cohort, out, repeats=repeats, **options), out)


@command(study, options=training_options)
def attention(
    cohort: CohortPath,
    out: Out,
    options: Given,
    repeats: Repeats = 5,
    models: Annotated[str | None, Option(help="Only these, as in resnet,resnet-nl.")] = None,
    fraction: Annotated[
        list[float] | None, Option(help="Of levels with attention: 0.5 or 1; by default both.")
    ] = None,
    grid: Annotated[bool, Option(help="Try the transformer's 108 sizes.")] = True,
) -> None:
    """The 13 networks by attention fraction, with times to converge. Running it again resumes."""
    from physio_ext.studies.attention import run

    options |= {"repeats": repeats, "models": shared.names(models)}
    options |= ({"fractions": fraction} if fraction else {}) | ({} if grid else {"grid": None})
    _show_study(run(cohort, out, **options), out)


@command(
    study,
    "svar-cnn",
    inputs=shared.input_options,
    reading=shared.patient_options,
    outcomes=shared.outcome_options,
    table=shared.table_options,
)
def svar_cnn(
    source: Annotated[Path, Argument(help="A mortality cohort, or a source to build one from.")],
    out: Out,
    inputs: Given,
    reading: Given,
    outcomes: Given,
    table: Given,
    first: Annotated[str | None, Option(help="Use this much of each record.")] = None,
    window: Annotated[str, Option(help="The CNNs see this last part of a series.")] = "8h",
    folds: Annotated[int, Option(help="Cross-validation folds.")] = Options.n_folds,
    modes: Annotated[int, Option(help="Modes of the switching VAR.")] = Options.n_modes,
    order: Annotated[int, Option(help="Its autoregressive order.")] = Options.order,
    em_starts: Annotated[int, Option(help="Random starts of EM.")] = Options.em_starts,
    em_iterations: Annotated[int, Option(help="The most for a start.")] = Options.em_iterations,
    em_tol: Annotated[float, Option(help="0 runs every iteration.")] = Options.em_tol,
    width: Annotated[int, Option(help="Of the CNN's kernel, in steps.")] = Options.width,
    inits: Annotated[int, Option(help="Initialisations of each CNN.")] = Options.n_init,
    subsets: Annotated[int, Option(help="Validation subsets.")] = Options.n_subsets,
    epochs: Annotated[int, Option(help="The most for a CNN.")] = Options.max_epochs,
    patience: Annotated[
        int | None, Option(help="Epochs without improvement; 0 runs every epoch.")
    ] = Options.patience,
    learning_rate: Annotated[float, Option(help="Of Adam.")] = Options.learning_rate,
    seed: Annotated[int, Option(help="The same seed gives the same result.")] = Options.seed,
) -> None:
    """Predict an outcome from switching dynamics: the SVAR-CNN paper's tables and figure."""
    from sklearn.exceptions import ConvergenceWarning

    from physio_ext.cohorts import Cohort, build
    from physio_ext.cohorts.durations import seconds
    from physio_ext.files import check_folder
    from physio_ext.studies.svar_cnn import OUTPUTS, run_cohort

    check_folder(out, OUTPUTS)
    building: Given = inputs | reading | outcomes | {"window": first and seconds(first, "first")}
    with TemporaryDirectory() as scratch:
        if not (source / "cohort.json").exists():
            stored = build("mortality", source, scratch, table_options=table, **building)
        elif any(value is not None for value in (building | table).values()):
            raise ValueError(
                f"{source} is a cohort already; give its options to `physio-ext cohort`"
            )
        else:
            stored = Cohort(source)
        options = Options(
            n_folds=folds,
            n_modes=modes,
            order=order,
            em_starts=em_starts,
            em_iterations=em_iterations,
            em_tol=em_tol,
            window=round(seconds(window, "window") * stored.inputs.channels[0].rate),
            width=width,
            n_init=inits,
            n_subsets=subsets,
            max_epochs=epochs,
            patience=patience or None,
            learning_rate=learning_rate,
            seed=seed,
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # Notes tell.
            result = run_cohort(stored, out=out, **vars(options))
    show_table(result.readable_table1(), result.title)
    typer.echo("\n".join([*result.notes(), f"Report: {out / 'report.html'}"]))


@command(app)
def download(
    database: Annotated[
        str, Argument(help="vitaldb, mimic3wdb-matched, mimic4wdb, or PhysioNet's NAME/VERSION.")
    ],
    records: Annotated[
        list[str], Argument(help="VitalDB cases, such as 7 or 1-50, or records' paths.")
    ],
    out: Annotated[Path, Option(help="Files go to DIR/NAME/VERSION.", metavar="DIR")],
) -> None:
    """Fetch chosen VitalDB cases or PhysioNet records, skipping files that are already there."""
    from physio_ext.io import download_records

    def progress(path: Path, fetched: bool) -> None:
        typer.echo(f"{'Downloaded' if fetched else 'Already there'}: {path}")

    download_records(database, records, out, progress=progress)


def _show_report(report: "Report | None", out: Path) -> None:
    if report is not None:
        typer.echo("\n".join([*report.verdict, f"Report: {out / 'report.html'}"]))


def _show_study(result: "Result", out: Path) -> None:
    if result.report is not None:
        show_table(result.readable, result.title)
        typer.echo(result.report.scored.description)
    _show_report(result.report, out)

"""The ``physio-ext`` command. Commands import what they need, so that ``--help`` is quick."""

import warnings
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from physio_ext import cli_support as shared
from physio_ext.cli_support import Given, command, show_table
from physio_ext.studies.svar_cnn_options import Options

if TYPE_CHECKING:
    from physio_ext.cohorts import Cohort, SeriesCohort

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


@command(app)
def demo(out: Out = Path("physio-ext-demo")) -> None:
    """Run a small SVAR-CNN study on simulated patients."""
    from physio_ext.cohorts import simulate_map

    cohort = simulate_map(n_patients=300, n_minutes=360, mortality=0.25)
    _run_svar_cnn(cohort, out, n_folds=5, n_modes=4, order=2, window=300, n_init=3)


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
    reading=shared.source_options,
    table=shared.table_options,
)
def cohort(
    task: Annotated[str, Argument(help="hypotension, stroke-volume, injection or mortality.")],
    source: Annotated[list[str], Argument(help="Folders, recordings or tables.")],
    out: Annotated[Path, Option(help="The cohort's folder.", metavar="COHORT")],
    inputs: Given,
    labels: Given,
    reading: Given,
    table: Given,
    window: Annotated[str | None, Option(help="What a model sees, such as 20s or 30min.")] = None,
    jobs: Annotated[int | None, Option(help="Records at a time.")] = None,
) -> None:
    """Turn recordings into labelled windows. Running it again resumes or updates the cohort."""
    from physio_ext.cohorts import build

    options: Given = {"window": window, "n_jobs": jobs, "table_options": table}
    built = build(task, source, out, **inputs, **labels, **reading, **options)
    attrition = built.attrition.rename(columns=str.capitalize)
    show_table(attrition, "Attrition")
    failures = built.excluded.query("reason == 'unreadable'")
    lines = [f"Set aside: {detail}" for detail in failures["detail"][:10]]
    typer.echo("\n".join([*lines, *built.notes, repr(built), f"Cohort: {out}"]))


@command(
    study,
    "svar-cnn",
    inputs=shared.input_options,
    reading=shared.source_options,
    table=shared.table_options,
)
def svar_cnn(
    source: Annotated[Path, Argument(help="A mortality cohort, or a source to build one from.")],
    out: Out,
    inputs: Given,
    reading: Given,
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
    from physio_ext.cohorts import Cohort, build
    from physio_ext.cohorts.durations import seconds
    from physio_ext.files import check_folder
    from physio_ext.studies.svar_cnn import OUTPUTS

    check_folder(out, OUTPUTS)
    building: Given = inputs | reading | {"window": first and seconds(first, "first")}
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
        _run_svar_cnn(stored, out, **vars(options))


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


def _run_svar_cnn(cohort: "Cohort | SeriesCohort", out: Path, **options: Any) -> None:
    from sklearn.exceptions import ConvergenceWarning

    from physio_ext.studies.svar_cnn import run_cohort

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # The notes tell.
        result = run_cohort(cohort, out=out, **options)
    show_table(result.readable_table1(), result.title)
    typer.echo("\n".join([*result.notes(), f"Report: {out / 'report.html'}"]))

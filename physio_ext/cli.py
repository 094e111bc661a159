"""The ``physio-ext`` command. Commands import what they need, so that ``--help`` is quick."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from physio_ext.studies.svar_cnn_options import Options

if TYPE_CHECKING:
    from physio_ext.cohorts import SeriesCohort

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


@app.command()
def demo(out: Out = Path("physio-ext-demo")) -> None:
    """Run a small SVAR-CNN study on simulated patients."""
    from physio_ext.cohorts import simulate_map

    with _one_line_errors():
        cohort = simulate_map(n_patients=300, n_minutes=360, mortality=0.25)
        _run_svar_cnn(cohort, out, n_folds=5, n_modes=4, order=2, window=300, n_init=3)


@app.command()
def doctor() -> None:
    """Print the build's facts, and check every kernel against its reference on each device."""
    from physio_ext.doctor import main

    raise typer.Exit(main())


@app.command()
def inspect(
    path: Annotated[str, Argument(help="A WFDB record, a .vital file, a table or a folder.")],
    plot: Annotated[
        Path | None, Option(help="Draw the (first) record: .png, .pdf or .svg.", metavar="FILE")
    ] = None,
    record: Annotated[str | None, Option(help="Only the record of this name.")] = None,
    channels: Annotated[str | None, Option(help="Only these, comma-separated.")] = None,
    start: Annotated[str | None, Option(help="From this time on, such as 90s or 2h.")] = None,
    stop: Annotated[str | None, Option(help="Up to this time.")] = None,
    record_column: Annotated[str | None, Option(help="Record names in a table.")] = None,
    time_column: Annotated[str | None, Option(help="Times in a table.")] = None,
    time_unit: Annotated[str | None, Option(help="Of elapsed times: ms, s, min, h or d.")] = None,
    time_format: Annotated[str | None, Option(help="A strptime format, unix or excel.")] = None,
    channel_column: Annotated[str | None, Option(help="Channel names in a long table.")] = None,
    value_column: Annotated[str | None, Option(help="Readings in a long table.")] = None,
    decimal: Annotated[str | None, Option(help="A table's decimal mark.")] = None,
    encoding: Annotated[str, Option(help="Of a table.")] = "utf-8",
) -> None:
    """Show the channels, rates, gaps and quality of recordings."""
    from physio_ext.io.inspection import inspect_path
    from physio_ext.io.selection import Selection

    with _one_line_errors(), _hints_as_flags(record="--record-column"):
        selection = Selection(
            [name.strip() for name in channels.split(",")] if channels else None,
            start=0 if start in (None, "0", "0s") else _seconds(str(start), "--start"),
            stop=None if stop is None else _seconds(stop, "--stop"),
        )
        report = inspect_path(
            path,
            selection,
            name=record,
            plot=plot,
            record=record_column,
            time=time_column,
            time_unit=time_unit,
            time_format=time_format,
            channel=channel_column,
            value=value_column,
            decimal=decimal,
            encoding=encoding,
        )
        typer.echo(report)


@study.command("svar-cnn")
def svar_cnn(
    table: Annotated[Path, Argument(help="Vital signs of many records, wide or long.")],
    outcomes: Annotated[Path, Option(help="A table with one row a record.", metavar="FILE")],
    outcome_column: Annotated[str, Option(help="Its column of 0 and 1.")],
    out: Out,
    acuity_column: Annotated[str | None, Option(help="A severity score.")] = None,
    patient_column: Annotated[str | None, Option(help="Patient ids in the outcomes.")] = None,
    id_column: Annotated[str | None, Option(help="Record names in the outcomes.")] = None,
    record_column: Annotated[str | None, Option(help="Record names in TABLE.")] = None,
    time_column: Annotated[str | None, Option(help="Times in TABLE.")] = None,
    time_unit: Annotated[str | None, Option(help="Of elapsed times: ms, s, min, h or d.")] = None,
    time_format: Annotated[str | None, Option(help="A strptime format, unix or excel.")] = None,
    channel_column: Annotated[str | None, Option(help="Channel names in a long TABLE.")] = None,
    value_column: Annotated[str | None, Option(help="Readings in a long TABLE.")] = None,
    decimal: Annotated[str | None, Option(help="The decimal mark of both tables.")] = None,
    encoding: Annotated[str, Option(help="Of both tables.")] = "utf-8",
    channels: Annotated[
        str, Option(help="Comma-separated. In hr,map:nibp_map the cuff fills steps without map.")
    ] = "map",
    plausible: Annotated[
        list[str] | None, Option(help="Mask values outside this range.", metavar="NAME=LOW:HIGH")
    ] = None,
    step: Annotated[str, Option(help="Time between samples.")] = "1min",
    first: Annotated[str, Option(help="Use this much of each record.")] = "24h",
    min_valid: Annotated[str, Option(help="Valid data needed in every channel.")] = "8h",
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
    from physio_ext.cohorts import series_from_records
    from physio_ext.evaluation.outputs import check_folder
    from physio_ext.io import read_outcomes, read_table
    from physio_ext.studies.svar_cnn import OUTPUTS

    with _one_line_errors():
        step_seconds = _seconds(step, "--step")
        options = Options(
            n_folds=folds,
            n_modes=modes,
            order=order,
            em_starts=em_starts,
            em_iterations=em_iterations,
            em_tol=em_tol,
            window=round(_seconds(window, "--window") / step_seconds),
            width=width,
            n_init=inits,
            n_subsets=subsets,
            max_epochs=epochs,
            patience=patience or None,
            learning_rate=learning_rate,
            seed=seed,
        )
        check_folder(out, OUTPUTS)
        columns = list(filter(None, (outcome_column, acuity_column)))
        with _hints_as_flags(record="--record-column"):
            records = read_table(
                table,
                record=record_column,
                time=time_column,
                channel=channel_column,
                value=value_column,
                channels=[name.strip() for name in re.split("[,:]", channels)],
                time_unit=time_unit,
                time_format=time_format,
                decimal=decimal,
                encoding=encoding,
            )
        with _hints_as_flags(record="--id-column"):
            labels = read_outcomes(
                outcomes,
                columns,
                records=records,
                record=id_column,
                patient=patient_column,
                decimal=decimal,
                encoding=encoding,
            )
        cohort = series_from_records(
            records,
            labels,
            outcome_column,
            acuity=acuity_column,
            channels=channels.split(","),
            step=step_seconds,
            first=_seconds(first, "--first"),
            min_valid=_seconds(min_valid, "--min-valid"),
            plausible=dict(map(_limits, plausible or [])),
        )
        _run_svar_cnn(cohort, out, **vars(options))


@app.command()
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

    with _one_line_errors():
        download_records(database, records, out, progress=progress)


def _run_svar_cnn(cohort: "SeriesCohort", out: Path, **options: Any) -> None:
    from rich.console import Console
    from rich.table import Table
    from sklearn.exceptions import ConvergenceWarning

    from physio_ext.studies.svar_cnn import run_cohort

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # The notes tell.
        result = run_cohort(cohort, out=out, **options)
    rows = result.readable_table1()
    table = Table(*rows.columns, title=result.title)
    for row in rows.itertuples(index=False):
        table.add_row(*row)
    Console(markup=False, emoji=False, highlight=False).print(table)
    typer.echo("\n".join([*result.notes(), f"Report: {out / 'report.html'}"]))


def _seconds(text: str, option: str) -> float:
    import pandas as pd

    # pandas reads a bare number as nanoseconds, and 1,5h as 15h.
    seconds = pd.to_timedelta(text, errors="coerce").total_seconds()
    if not text[-1:].isalpha() or "," in text or not seconds > 0:
        raise ValueError(f"{option} must be a duration such as 30s, 5min or 8h, got {text!r}")
    return seconds


def _limits(text: str) -> tuple[str, tuple[float, float]]:
    name, _, limits = text.rpartition("=")
    try:
        low, high = map(float, limits.split(":"))
    except ValueError:
        raise ValueError(f"--plausible must look like map=20:200, got {text!r}") from None
    return name, (low, high)


@contextmanager
def _hints_as_flags(record: str) -> Iterator[None]:
    """Where a reader's error names a keyword argument, name the flag that sets it."""
    flags = {f"{name}=": f"--{name}-column=" for name in ("time", "channel", "value")}
    flags |= {"time_unit": "--time-unit", "time_format": "--time-format"}
    flags |= {"decimal=": "--decimal=", "encoding=": "--encoding=", "record=": f"{record}="}
    try:
        yield
    except ValueError as error:
        hints = f"(?<= )({'|'.join(flags)})"
        raise ValueError(re.sub(hints, lambda hint: flags[hint[0]], str(error))) from None


@contextmanager
def _one_line_errors() -> Iterator[None]:
    try:
        yield
    except (ValueError, OSError, FloatingPointError, MemoryError) as error:
        typer.echo(f"Error: {' '.join(str(error).splitlines())}", err=True)
        raise typer.Exit(1) from None

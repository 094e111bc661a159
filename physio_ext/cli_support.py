"""Options that several commands take, and how commands print tables and errors."""

import inspect
import re
import warnings
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

if TYPE_CHECKING:
    import pandas as pd

#: The values of a group of options, under the names that the Python functions use.
Given = dict[str, Any]
Text = str | None

_COLUMNS = "record", "subject", "time", "channel", "value"
# The flag that sets each keyword argument that an error may name.
_FLAGS = {f"{name}=": f"--{name}-column=" for name in _COLUMNS}
_FLAGS |= {
    keyword: f"--{keyword.replace('_', '-')}"
    for keyword in (
        *("time_unit", "time_format", "event_time_unit", "event_time_format", "id_column="),
        *("patient_column=", "decimal=", "encoding=", "male=", "clinical=", "outcomes="),
        *("events=", "demographics=", "outcome_column=", "acuity_column="),
        *("event_time_column=", "event_name_column="),
    )
}
_FLAGS |= {"overwrite=True": "--overwrite", "new_patients=True": "--new-patients"}
_FLAGS["static= or "] = ""
_HINT = re.compile(f"(?<= )({'|'.join(_FLAGS)})")
_DURATION = re.compile(r"^\w+(?= must be a duration)")


def command(
    app: typer.Typer, name: str | None = None, **groups: Callable[..., Given]
) -> Callable[[Callable[..., None]], Any]:
    """Add a command whose errors are one line. Each of `groups` is a parameter of it.

    On the command line, a group's parameter gives way to the parameters of the group's function.
    """

    def register(function: Callable[..., None]) -> Any:
        members = {key: inspect.signature(group).parameters for key, group in groups.items()}

        @wraps(function)
        def run(**values: Any) -> None:
            try:
                given = {
                    key: group(**{option: values.pop(option) for option in members[key]})
                    for key, group in groups.items()
                }
                with warnings.catch_warnings():
                    warnings.showwarning = _show_warning
                    function(**values, **given)
            except (ValueError, OSError, FloatingPointError, MemoryError) as error:
                typer.echo(f"Error: {_with_flags(error)}", err=True)
                raise typer.Exit(1) from None

        own = [p for p in inspect.signature(function).parameters.values() if p.name not in groups]
        every = [*own, *(p for group in members.values() for p in group.values())]
        run.__signature__ = inspect.Signature(every)  # type: ignore[attr-defined]
        run.__annotations__ = {p.name: p.annotation for p in every}
        return app.command(name)(run)

    return register


def _show_warning(message: object, *_: object, **__: object) -> None:
    typer.echo(f"Warning: {_with_flags(message)}", err=True)


def _with_flags(problem: object) -> str:
    """On one line, and with flags in place of keyword arguments."""
    message = _HINT.sub(lambda hint: _FLAGS[hint[0]], " ".join(str(problem).splitlines()))
    return _DURATION.sub(lambda word: f"--{word[0].replace('_', '-')}", message)


def table_options(
    record_column: Annotated[Text, Option(help="Record names in a table.")] = None,
    subject_column: Annotated[Text, Option(help="Patient ids in a table.")] = None,
    time_column: Annotated[Text, Option(help="Times in a table.")] = None,
    time_unit: Annotated[Text, Option(help="Of elapsed times: ms, s, min, h or d.")] = None,
    time_format: Annotated[Text, Option(help="A strptime format, unix or excel.")] = None,
    channel_column: Annotated[Text, Option(help="Channel names in a long table.")] = None,
    value_column: Annotated[Text, Option(help="Readings in a long table.")] = None,
    decimal: Annotated[Text, Option(help="The tables' decimal mark.")] = None,
    encoding: Annotated[Text, Option(help="Of the tables, if not UTF-8.")] = None,
) -> Given:
    given = {name.removesuffix("_column"): value for name, value in locals().items()}
    return {name: value for name, value in given.items() if value is not None}


def outcome_options(
    outcomes: Annotated[Path | None, Option(help="A table with one row a record.")] = None,
    outcome_column: Annotated[Text, Option(help="Its column of 0 and 1, if not 'died'.")] = None,
    acuity_column: Annotated[Text, Option(help="A severity score in the outcomes.")] = None,
    events: Annotated[Path | None, Option(help="A table with one row an injection.")] = None,
    event_time_column: Annotated[Text, Option(help="Times in the events.")] = None,
    event_name_column: Annotated[Text, Option(help="Drug names in the events.")] = None,
    event_time_unit: Annotated[Text, Option(help="Like --time-unit, for the events.")] = None,
    event_time_format: Annotated[Text, Option(help="Like --time-format.")] = None,
    drugs: Annotated[Text, Option(help="Only these, comma-separated.")] = None,
) -> Given:
    return dict(locals()) | {"drugs": names(drugs)}


def patient_options(
    clinical: Annotated[
        Path | None, Option(help="MIMIC's folder of tables, or VitalDB's clinical_data.csv.")
    ] = None,
    demographics: Annotated[Path | None, Option(help="Age, sex, height and weight.")] = None,
    id_column: Annotated[Text, Option(help="Record names in these tables.")] = None,
    patient_column: Annotated[Text, Option(help="Patient ids in these tables.")] = None,
    male: Annotated[Text, Option(help="The code for male, if sex is two codes.")] = None,
    alias: Annotated[
        list[str] | None, Option(help="Name a channel, as in HF=hr.", metavar="SOURCE=NAME")
    ] = None,
) -> Given:
    given = dict(locals())
    pairs = [text.rpartition("=") for text in given.pop("alias") or ()]
    if not all(source for source, _, _ in pairs):
        raise ValueError(f"--alias must look like HF=hr, got {alias}")
    return given | {"aliases": {source: name or None for source, _, name in pairs} or None}


def input_options(
    channels: Annotated[
        Text, Option(help="Comma-separated. In hr,map:nibp_map the cuff fills steps without map.")
    ] = None,
    rate: Annotated[float | None, Option(help="Of waves, in Hz.")] = None,
    step: Annotated[Text, Option(help="Between samples of numerics, such as 1min.")] = None,
    min_valid: Annotated[Text, Option(help="Of every channel in a window: 80% or 8h.")] = None,
    plausible: Annotated[
        list[str] | None, Option(help="A channel's valid range.", metavar="NAME=LOW:HIGH")
    ] = None,
    mask: Annotated[bool | None, Option(help="Mask faulty arterial lines (the default).")] = None,
    protocol: Annotated[Text, Option(help="prospective (the default) or paper.")] = None,
) -> Given:
    given = dict(locals())
    ranges = [text.rpartition("=") for text in plausible or ()]
    limits = {name: _range(text, "--plausible", "map=20:200") for name, _, text in ranges}
    return given | {"plausible": limits or None}


def label_options(
    stride: Annotated[Text, Option(help="Between prediction times.")] = None,
    horizon: Annotated[Text, Option(help="An event counts within this time.")] = None,
    lead: Annotated[Text, Option(help="From the prediction to the horizon's start.")] = None,
    threshold: Annotated[float | None, Option(help="Of hypotension, in mmHg.")] = None,
    duration: Annotated[Text, Option(help="Hypotension lasts longer than this.")] = None,
    group: Annotated[Text, Option(help="Drugs this close are one injection.")] = None,
    volume: Annotated[Text, Option(help="Stroke volumes to keep.", metavar="LOW:HIGH")] = None,
) -> Given:
    return dict(locals()) | {"volume": volume and _range(volume, "--volume", "20:200")}


def names(text: str | None) -> list[str] | None:
    return [name.strip() for name in text.split(",")] if text else None


def _range(text: str, flag: str, example: str) -> tuple[float, float]:
    try:
        low, high = map(float, text.split(":"))
    except ValueError:
        raise ValueError(f"{flag} must look like {example}, got {text!r}") from None
    return low, high


def show_table(rows: "pd.DataFrame", title: str) -> None:
    from rich.console import Console
    from rich.table import Table

    table = Table(*rows.columns, title=title)
    for row in rows.itertuples(index=False):
        table.add_row(*(f"{cell:,}" if isinstance(cell, int) else cell for cell in row))
    Console(markup=False, emoji=False, highlight=False).print(table)

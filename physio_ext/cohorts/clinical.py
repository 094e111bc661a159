"""Joining recordings to MIMIC's, VitalDB's and users' own clinical tables."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Self

import pandas as pd

from physio_ext import io
from physio_ext.cohorts.facts import Facts
from physio_ext.cohorts.recordings import PathLike, Recording
from physio_ext.io.clinical.mimic_tables import find_table
from physio_ext.io.clinical.vitaldb_cases import CLINICAL_TABLE
from physio_ext.io.keyed import positions
from physio_ext.io.sheet import Source, local_path

_NUMBERS = [each.name for each in fields(Facts) if each.type is float]
_INJECTED = ("start", "bolus")
_DESCRIBES = {
    **dict.fromkeys(("outcome_column", "acuity_column"), ("outcomes",)),
    **dict.fromkeys(("event_time_column", "event_name_column"), ("events",)),
    **dict.fromkeys(("event_time_unit", "event_time_format"), ("events",)),
    "patient_column": ("demographics", "outcomes"),
    "id_column": ("demographics", "outcomes", "events"),
    "male": ("demographics",),
}


@dataclass(frozen=True)
class Tables:
    """Where the clinical facts are. docs/cohorts.md describes each."""

    clinical: PathLike | None = None
    demographics: Source | None = None
    outcomes: Source | None = None
    events: Source | None = None
    outcome_column: str = "died"
    acuity_column: str | None = None
    patient_column: str | None = None
    id_column: str | None = None
    male: str | int | None = None
    event_time_column: str | None = None
    event_name_column: str | None = None
    event_time_unit: str | None = None
    event_time_format: str | None = None
    drugs: Mapping[str, Iterable[int]] | Sequence[str] | None = None

    def paths(self) -> list[Path]:
        given = self.clinical, self.demographics, self.outcomes, self.events
        return [local_path(x) for x in given if x is not None and not isinstance(x, pd.DataFrame)]

    def check_use(self, task: str) -> None:
        """Raise for an option that would change nothing, since its user believes otherwise."""
        given = {x.name for x in fields(self) if getattr(self, x.name) is not x.default}
        if task != "injection" and (unused := given & {"events", "drugs"}):
            raise ValueError(f"the {task} task has no option {min(unused)!r}")
        if self.outcome_column == Tables.outcome_column:
            given.discard("outcome_column")
        for name, tables in _DESCRIBES.items():
            if name in given and not given & set(tables):
                hint = "; for a table of readings, give subject=" * (name == "patient_column")
                wanted = " or ".join(f"{table}=" for table in tables)
                raise ValueError(f"the option {name}= describes a table: give {wanted}{hint}")

    @classmethod
    def taken_from(cls, options: dict[str, Any]) -> Self:
        """Remove the options that name tables from a user's options."""
        given = {each.name: options.pop(each.name, None) for each in fields(cls)}
        if isinstance(given["drugs"], str):
            given["drugs"] = [name.strip() for name in given["drugs"].split(",")]
        return cls(**{name: value for name, value in given.items() if value is not None})


@dataclass
class Joined:
    """Each record's facts, and what the join left out."""

    facts: dict[str, Facts] = field(default_factory=dict)
    without_recording: list[str] = field(default_factory=list)
    dropped_events: dict[str, int] = field(default_factory=dict)  #: with the number "kept"
    patients_known: bool = False
    has_outcomes: bool = False
    has_drugs: bool = False


@contextmanager
def _own_hints() -> Iterator[None]:
    """Where a reader's error names its keyword argument, name the option that sets it here."""
    try:
        yield
    except ValueError as error:
        hinted = str(error).replace(" record=", " id_column=")
        raise ValueError(hinted.replace(" patient=", " patient_column=")) from None


@_own_hints()
def join(
    recordings: Sequence[Recording],
    tables: Tables,
    table_options: Mapping[str, Any],
    *,
    with_drugs: bool = False,
) -> Joined:
    """Users' own tables override the data set's."""
    named = {
        each.name: each.origin if isinstance(each.origin, io.Record) else io.Record(each.name, [])
        for each in recordings
    }
    options = {k: v for k in ("decimal", "encoding") if (v := table_options.get(k)) is not None}
    options |= {"records": named, "record": tables.id_column}
    joined, parts, events, keys = Joined(), [], None, pd.Series(list(named), list(named))
    clinical = local_path(tables.clinical) if tables.clinical else _nearby(recordings)
    if clinical and (clinical.is_file() or (clinical / CLINICAL_TABLE).is_file()):
        # Its deaths are right only to the day, so one near the operation may be before or after.
        cases = io.read_vitaldb_cases(clinical).drop(columns="death", errors="ignore")
        if tables.clinical or (positions(list(named), list(cases.index)) >= 0).any():
            parts.append(_by_name(cases, named, clinical))
    elif clinical:
        stays = io.read_mimic_stays(clinical)
        extents = [(each.name, each.subject, each.start, each.duration) for each in recordings]
        parts.append(io.link_records(extents, stays).rename(columns={"reason": "unlinked"}))
        if with_drugs and tables.events is None:
            events, keys = (
                io.read_mimic_inputs(clinical, stays, drugs=_items(tables)),
                parts[0].stay,
            )
    if tables.demographics is not None:
        table = io.read_demographics(
            tables.demographics, patient=tables.patient_column, male=tables.male, **options
        )
        parts.append(_by_name(table, named, tables.demographics))
    if tables.outcomes is not None:
        table = _outcomes(tables, options)
        parts.append(_by_name(table, named, tables.outcomes))
        joined.without_recording = list(table.index[positions(list(table.index), list(named)) < 0])
    if with_drugs and tables.events is not None:
        events = _events(tables, table_options, options)

    merged = pd.DataFrame(index=list(named), columns=_NUMBERS, dtype=float)
    for part in parts:
        merged.update(part.reindex(columns=_NUMBERS).astype(float))
    patients = _patients(recordings, [part["patient"] for part in parts if "patient" in part])
    unlinked = parts[0]["unlinked"].dropna() if parts and "unlinked" in parts[0] else {}
    if (tables.events if with_drugs else tables.outcomes) is not None:
        unlinked = {}  # Labels then come from the user.
    drugs = _drug_times(events, keys, recordings, tables, joined) if events else {}
    joined.patients_known = bool(patients.notna().any())
    joined.has_outcomes = any("died" in part for part in parts)
    joined.has_drugs = events is not None
    patient_of = patients.dropna().to_dict() if joined.patients_known else {n: n for n in named}
    for name, row in merged.to_dict("index").items():
        joined.facts[name] = Facts(
            patient_of.get(name), **row, drugs=drugs.get(name), unlinked=unlinked.get(name)
        )
    return joined


def _nearby(recordings: Sequence[Recording]) -> Path | None:
    """A data set's tables beside its files or one folder up, so that no patient is split."""
    paths = [each.origin for each in recordings if isinstance(each.origin, Path)]
    for folder in paths[0].parents[:2] if paths else ():
        if paths[0].suffix.lower() == ".vital" and (folder / CLINICAL_TABLE).is_file():
            return folder
        with suppress(FileNotFoundError):
            find_table(folder, "icustays")
            return folder
    return None


def _by_name(table: pd.DataFrame, named: Mapping[str, io.Record], source: object) -> pd.DataFrame:
    """The rows of the records, under their names."""
    rows = positions(list(named), list(table.index))
    if (rows < 0).all():
        label = "the table" if isinstance(source, pd.DataFrame) else source
        raise ValueError(
            f"{label} has none of the records: it names {list(table.index[:3])}, "
            f"and they are named {list(named)[:3]}"
        )
    return table.iloc[rows[rows >= 0]].set_axis(pd.Index(list(named))[rows >= 0])


def _outcomes(tables: Tables, options: dict[str, Any]) -> pd.DataFrame:
    assert tables.outcomes is not None
    columns = {tables.outcome_column: "died", tables.acuity_column: "acuity"}
    wanted = [name for name in columns if name]
    table = io.read_outcomes(tables.outcomes, wanted, patient=tables.patient_column, **options)
    table = table.rename(columns=columns)
    if (wrong := table["died"].dropna().loc[lambda died: ~died.isin((0, 1))]).size:
        raise ValueError(
            f"column {tables.outcome_column!r} must be 0 or 1, got {wrong.iloc[0]:g} "
            f"for {wrong.index[0]!r}"
        )
    # A score's only negative value is its code for unknown, as SAPS-I's -1 is.
    if "acuity" in table and table["acuity"][table["acuity"] < 0].nunique() == 1:
        table["acuity"] = table["acuity"].where(table["acuity"] >= 0)
    return table


def _events(
    tables: Tables, source_options: Mapping[str, Any], options: dict[str, Any]
) -> io.Events:
    assert tables.events is not None
    times: dict[str, Any] = {
        "time_unit": tables.event_time_unit,
        "time_format": tables.event_time_format,
    }
    if any(map(source_options.get, times)) and not any(times.values()):
        raise ValueError(
            "the recordings' times need explaining, so the events' may too: "
            "give event_time_unit or event_time_format"
        )
    try:
        time, name = tables.event_time_column, tables.event_name_column
        return io.read_events(tables.events, time=time, name=name, **options | times)
    except ValueError as error:
        hinted = re.sub(r"\b(?=time_unit|time_format)", "event_", str(error))
        raise ValueError(hinted.replace(" time=", " event_time_column=")) from None


def _patients(recordings: Sequence[Recording], columns: list[pd.Series]) -> pd.Series:
    """One id for all records that any of the sources takes for one patient."""
    subjects = pd.Series({each.name: each.subject for each in recordings}, dtype=object)
    ids = [column.reindex(subjects.index).astype(object) for column in (subjects, *columns)]
    patients = pd.concat(ids[::-1], axis=1).bfill(axis=1).iloc[:, 0].dropna().astype(str)
    while True:
        before = patients
        for column in ids:
            patients = patients.groupby(column).transform("min").fillna(patients)
        if patients.equals(before):
            return patients.reindex(subjects.index)


def _items(tables: Tables) -> Mapping[str, Iterable[int]]:
    if tables.drugs is None or isinstance(tables.drugs, Mapping):
        return tables.drugs or io.MVHA_DRUGS
    if unknown := [name for name in tables.drugs if name.casefold() not in io.MVHA_DRUGS]:
        raise ValueError(f"drugs names {unknown[0]!r}; MIMIC's are {', '.join(io.MVHA_DRUGS)}")
    return {name.casefold(): io.MVHA_DRUGS[name.casefold()] for name in tables.drugs}


def _drug_times(
    events: io.Events,
    keys: pd.Series,
    recordings: Sequence[Recording],
    tables: Tables,
    joined: Joined,
) -> dict[str, tuple[float, ...]]:
    table, dropped = events.table, dict(events.dropped)
    if "kind" in table:
        wanted, reason = table["kind"].isin(_INJECTED), "drug already running"
    else:
        names = [name.casefold() for name in tables.drugs or table["name"].unique()]
        if absent := set(names) - set(table["name"]):
            known = ", ".join(sorted(set(table["name"]))[:20])
            raise ValueError(f"drugs names {min(absent)!r}, but the events are of {known}")
        wanted, reason = table["name"].isin(names), "another drug"
    joined.dropped_events = dropped | {reason: int((~wanted).sum()), "kept": int(wanted.sum())}
    kept = io.Events(table.loc[wanted, ["key", "time"]], labelled=events.labelled)
    found = {}
    for each in recordings:
        if (
            pd.notna(key := keys[each.name])
            and (rows := kept.on_clock(key, each.start)) is not None
        ):
            found[each.name] = tuple(rows["time"].tolist())
    return found

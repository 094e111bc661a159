"""Which record each row of a user's table is about."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from physio_ext.io.channels import fold
from physio_ext.io.record import Record
from physio_ext.io.sheet import RECORD_COLUMNS, SUBJECT_COLUMNS, Sheet


def record_column(sheet: Sheet, records: Mapping[str, Record] | None, record: str | None) -> str:
    """The column `record`, else the one like that which named `records`, else a usual one."""
    key = next((each.id_column for each in (records or {}).values()), None)
    stem = fold(key or "").removesuffix("id")  # "record" and "RecordID" are one thing.
    record = sheet.find(record, (key, stem, f"{stem}id") if key else RECORD_COLUMNS)
    if record is None:
        like = f" that matches the recordings' {key!r}" if key else ""
        raise sheet.missing(f"no record column{like}; name it with record=")
    return record


def unique_names(sheet: Sheet, column: str) -> pd.Index:
    """The names in a table that must have one row a record."""
    codes, names = sheet.labels(column)
    if len(names) < len(codes):
        again = pd.Index(codes).duplicated().argmax()
        raise sheet.cell_error(column, again, "is a duplicate; each record needs exactly one row")
    if names[-1].lower().rstrip(":") in ("total", "totals", "sum", "mean", "average"):
        raise sheet.cell_error(column, len(names) - 1, "is a summary, not a record; remove the row")
    return pd.Index(names, name="record")


def row_names(sheet: Sheet, column: str) -> pd.Index:
    """Each row's name in a column of ids, which may repeat."""
    codes, names = sheet.labels(column)
    return pd.Index(names, dtype=str)[codes]


def positions(wanted: Sequence[str], names: Sequence[str]) -> np.ndarray:
    """Where each wanted name is among `names`, or -1.

    A spreadsheet saves the record 0007 as 7, so numbers also match by value where that is clear.
    """
    exact = {name: position for position, name in enumerate(names)}

    def by_value(some: Iterable[str]) -> dict[str, str]:
        numbers = [name for name in some if name.isdecimal()]
        counts = Counter(name.lstrip("0") for name in numbers)
        return {name.lstrip("0"): name for name in numbers if counts[name.lstrip("0")] == 1}

    theirs = by_value(names)
    loose = {name: exact[theirs[n]] for n, name in by_value(wanted).items() if n in theirs}
    return np.array([exact.get(name, loose.get(name, -1)) for name in wanted], int)


def patient_column(sheet: Sheet, patient: str | None, record: str) -> str | None:
    """The column `patient`, else a usual column of patient ids other than `record`."""
    return sheet.find(patient, (name for name in SUBJECT_COLUMNS if fold(name) != fold(record)))

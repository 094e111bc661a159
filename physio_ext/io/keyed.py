"""Which record each row of a user's table is about."""

import re
import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from physio_ext.io.channels import fold
from physio_ext.io.record import Record
from physio_ext.io.sheet import RECORD_COLUMNS, SUBJECT_COLUMNS, Sheet

_NUMBER = re.compile(r"\d+|[1-9]\d{0,2}([,. ']\d{3})+")


def record_column(
    sheet: Sheet,
    records: Mapping[str, Record] | None,
    record: str | None,
    patient: str | None = None,
) -> str:
    """The column `record`, else the one like that which named `records`, else a usual one."""
    key = next((each.id_column for each in (records or {}).values()), None)
    stem = fold(key or "").removesuffix("id")  # "record" and "RecordID" are one thing.
    column = sheet.find(record, (key, stem, f"{stem}id") if key else RECORD_COLUMNS)
    if column is None:
        like = f" that matches the recordings' {key!r}" if key else ""
        raise sheet.missing(f"no record column{like}; name it with record=")
    if record is None and key is None:
        usual = {fold(name) for name in RECORD_COLUMNS} - {fold(column), fold(patient or "")}
        for other in (name for name in sheet.columns if fold(name) in usual):
            _check_rival(sheet, column, other, records)
    return column


def _check_rival(sheet: Sheet, column: str, other: str, records: Collection[str] | None) -> None:
    """Speak up about a choice between two columns of ids, if the wrong one would also find rows."""
    ours, theirs = (
        np.array(names, object)[codes] for codes, names in map(sheet.spellings, (column, other))
    )

    def found(wanted: Iterable[str], names: np.ndarray) -> int:
        return int(np.count_nonzero(positions(list(set(wanted)), list(set(names))) >= 0))

    problem = sheet.error(
        f"either {column!r} or {other!r} could name the records, and they disagree; "
        "name the column with record="
    )
    if records is not None:
        if found(records, theirs) > found(records, ours):
            raise problem
    elif not fold(column).startswith("record") and found(theirs[theirs != ours], ours):
        if fold(column) == "id":  # Often a mere row number.
            raise problem
        warnings.warn(f"{problem}, or pass records=. {column!r} was taken", stacklevel=4)


def unique_names(sheet: Sheet, column: str) -> pd.Index:
    """The names in a table that must have one row a record."""
    codes, names = sheet.labels(column)
    if len(names) < len(codes):
        again = pd.Index(codes).duplicated().argmax()
        raise sheet.cell_error(column, again, "is a duplicate; each record needs exactly one row")
    for row in 0, len(names) - 1:
        if re.fullmatch(r"(?i)((grand )?totals?|sum|mean|average):?", names[row]):
            raise sheet.cell_error(column, row, "is a summary, not a record; remove the row")
    return pd.Index(names, name="record")


def row_names(sheet: Sheet, column: str) -> pd.Index:
    """Each row's name in a column of ids, which may repeat."""
    codes, names = sheet.labels(column)
    return pd.Index(names, dtype=str)[codes]


def positions(wanted: Sequence[str], names: Sequence[str]) -> np.ndarray:
    """Where each wanted name is among `names`, or -1.

    A spreadsheet saves 0007 as 7 and 1234 as 1,234, so numbers also match by value where that
    is clear.
    """
    exact = {name: position for position, name in enumerate(names)}

    def by_value(some: Iterable[str]) -> dict[str, str]:
        digits = {name: re.sub(r"\D", "", name) for name in some if _NUMBER.fullmatch(name)}
        values = {name: number.lstrip("0") for name, number in digits.items()}
        counts = Counter(values.values())
        return {value: name for name, value in values.items() if counts[value] == 1}

    theirs = by_value(names)
    loose = {name: exact[theirs[n]] for n, name in by_value(wanted).items() if n in theirs}
    return np.array([exact.get(name, loose.get(name, -1)) for name in wanted], int)


def patient_column(sheet: Sheet, patient: str | None, record: str) -> str | None:
    """The column `patient`, else a usual column of patient ids other than `record`."""
    return sheet.find(patient, (name for name in SUBJECT_COLUMNS if fold(name) != fold(record)))

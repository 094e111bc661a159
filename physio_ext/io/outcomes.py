"""A user's table of outcomes and scores, one row a record."""

from collections.abc import Mapping, Sequence

import pandas as pd

from physio_ext.io.cells import numbers
from physio_ext.io.channels import fold
from physio_ext.io.record import Record
from physio_ext.io.sheet import RECORD_COLUMNS, SUBJECT_COLUMNS, Source, read_sheet


def read_outcomes(
    path: Source,
    columns: Sequence[str],
    *,
    records: Mapping[str, Record] | None = None,
    record: str | None = None,
    patient: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8",
) -> pd.DataFrame:
    """Read `columns` as floats, indexed by the record names that `read_table` gives.

    Columns are matched without regard to case or spaces and keep the names given here. Blanks
    are NaN; yes/no and true/false are 1 and 0.

    Args:
        records: The records that these are the outcomes of. The table must then have the column
            that names them, so that a stay is never given the outcome of a like-numbered patient.
        record: The column of record names, where its name is not a usual one.
        patient: A column of patient ids, where its name is not a usual one. The ids are
            returned as text in the column "patient".
        decimal, encoding: As for `read_table`.
    """
    columns = [columns] if isinstance(columns, str) else list(columns)
    if "patient" in columns:
        raise ValueError("columns must not include 'patient', which is kept for patient ids")
    sheet = read_sheet(path, [*columns, *([record] if record else RECORD_COLUMNS)], encoding)
    key = next((each.id_column for each in (records or {}).values()), None)
    stem = fold(key or "").removesuffix("id")  # "record" and "RecordID" are one thing.
    record = sheet.find(record, (key, stem, f"{stem}id") if key else RECORD_COLUMNS)
    if record is None:
        like = f" that matches the recordings' {key!r}" if key else ""
        raise sheet.missing(f"no record column{like}; name it with record=")
    codes, names = sheet.labels(record)
    if len(names) < len(codes):
        again = pd.Index(codes).duplicated().argmax()
        raise sheet.cell_error(record, again, "is a duplicate; each record needs exactly one row")
    if names[-1].lower().rstrip(":") in ("total", "totals", "sum", "mean", "average"):
        raise sheet.cell_error(record, len(names) - 1, "is a summary, not a record; remove the row")
    outcomes = pd.DataFrame(
        {name: numbers(sheet, sheet.require(name), decimal, truth_words=True) for name in columns},
        index=pd.Index(names, name="record"),
    )
    if patient := sheet.find(patient, (n for n in SUBJECT_COLUMNS if fold(n) != fold(record))):
        codes, patients = sheet.labels(patient)
        outcomes["patient"] = [patients[code] for code in codes]
    return outcomes

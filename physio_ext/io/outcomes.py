"""A user's table of outcomes and scores, one row a record."""

from collections.abc import Sequence

import pandas as pd

from physio_ext.io.cells import numbers
from physio_ext.io.sheet import RECORD_COLUMNS, Source, read_sheet


def read_outcomes(
    path: Source,
    columns: Sequence[str],
    *,
    record: str | None = None,
    patient: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8",
) -> pd.DataFrame:
    """Read `columns` as floats, indexed by the record names that `read_table` gives.

    Columns are matched without regard to case or spaces and keep the names given here. Blanks
    are NaN; yes/no and true/false are 1 and 0.

    Args:
        record: The column of record names, where its name is not a usual one.
        patient: A column of patient ids, returned as text in the column "patient".
        decimal, encoding: As for `read_table`.
    """
    columns = [columns] if isinstance(columns, str) else list(columns)
    if patient is not None and "patient" in columns:
        raise ValueError("columns must not include 'patient' when patient= is given")
    sheet = read_sheet(path, [*columns, *([record] if record else RECORD_COLUMNS)], encoding)
    record = sheet.find(record, RECORD_COLUMNS)
    if record is None:
        raise sheet.missing("no record column; name it with record=")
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
    if patient is not None:
        codes, patients = sheet.labels(sheet.require(patient))
        outcomes["patient"] = [patients[code] for code in codes]
    return outcomes

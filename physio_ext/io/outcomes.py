"""A user's table of outcomes and scores, one row a record."""

from collections.abc import Mapping, Sequence

import pandas as pd

from physio_ext.io.cells import numbers
from physio_ext.io.channels import listed
from physio_ext.io.keyed import patient_column, record_column, row_names, unique_names
from physio_ext.io.record import Record
from physio_ext.io.sheet import RECORD_COLUMNS, Source, read_sheet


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
    columns = listed(columns)
    if "patient" in columns:
        raise ValueError("columns must not include 'patient', which is kept for patient ids")
    sheet = read_sheet(path, [*columns, *([record] if record else RECORD_COLUMNS)], encoding)
    record = record_column(sheet, records, record, patient)
    names = unique_names(sheet, record)
    outcomes = pd.DataFrame(
        {name: numbers(sheet, sheet.require(name), decimal, truth_words=True) for name in columns},
        index=names,
    )
    if patient := patient_column(sheet, patient, record):
        outcomes["patient"] = row_names(sheet, patient)
    return outcomes

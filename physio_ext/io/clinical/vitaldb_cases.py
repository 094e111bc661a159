"""VitalDB's clinical table, without what was only known after the operation."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from physio_ext.io.cells import is_blank, is_text, numbers
from physio_ext.io.clinical.demographics import demographics
from physio_ext.io.keyed import positions, row_names, unique_names
from physio_ext.io.sheet import Source, read_sheet

CLINICAL_TABLE = "clinical_data.csv"

_TIMES = {
    "anestart": "anaesthesia_start",
    "aneend": "anaesthesia_end",
    "opstart": "operation_start",
    "opend": "operation_end",
    "caseend": "case_end",
}
_BEFOREHAND = ("bmi", "asa", "emop", "department", "optype", "ane_type")
_TEN_YEARS = 10 * 365.25 * 86400  # The table has absent dates as about -117 years.


def read_vitaldb_cases(
    path: Source, *, records: Iterable[str] | None = None, encoding: str = "utf-8"
) -> pd.DataFrame:
    """Read VitalDB's clinical table, or `clinical_data.csv` in a folder, indexed by case id.

    The columns are `patient` (split on this: patients recur), the demographics of
    `read_demographics`, the outcome `died` with `death` (right only to the day), the times of the
    case in seconds on the recording's clock, and what was known before the operation. Whole-case
    totals (`intraop_*`) and lengths of stay would leak the future, and are left out.

    Args:
        records: Record names, such as "0001" for `0001.vital`. The table then has those rows,
            under those names.
    """
    if not isinstance(path, pd.DataFrame) and Path(path).expanduser().is_dir():
        path = Path(path) / CLINICAL_TABLE
    sheet = read_sheet(path, ["caseid"], encoding)

    def seconds(name: str) -> np.ndarray:
        values = numbers(sheet, sheet.require(name), None)
        return np.where(np.abs(values) < _TEN_YEARS, values, np.nan)

    def present(name: str) -> bool:
        return sheet.find(None, [name]) is not None

    cases = pd.DataFrame(
        {
            "patient": row_names(sheet, sheet.require("subjectid")),
            **demographics(sheet, {}, None, None),
        },
        index=unique_names(sheet, sheet.require("caseid")),
    )
    if present("death_inhosp"):
        cases["died"] = numbers(sheet, sheet.require("death_inhosp"), None, truth_words=True)
        discharge = seconds("dis") if present("dis") else np.nan
        cases["death"] = np.where(cases["died"] == 1, discharge, np.nan)
    for name in filter(present, _TIMES):
        cases[_TIMES[name]] = seconds(name)
    for column in sheet.columns:
        if (name := column.lower().replace(" ", "_")) in _BEFOREHAND or name.startswith("preop_"):
            if is_text(sheet, column):
                cases[name] = sheet.text(column).to_pandas().mask(is_blank(sheet, column)).array
            else:
                cases[name] = numbers(sheet, column, None, truth_words=True)
    if records is None:
        return cases
    names = pd.Index([records] if isinstance(records, str) else list(records), name="record")
    rows = positions([str(name) for name in names], list(cases.index))
    if (rows < 0).any():
        raise sheet.error(
            f"no case for record {names[rows.argmin()]!r}; a recording must be named by its "
            "case id, as 0001.vital is"
        )
    return cases.iloc[rows].set_axis(names)

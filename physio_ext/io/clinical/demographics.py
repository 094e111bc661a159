"""Age, sex, height and weight, from a table with one row a record."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from physio_ext.io.cells import is_blank, numbers
from physio_ext.io.channels import fold
from physio_ext.io.keyed import patient_column, record_column, row_names, unique_names
from physio_ext.io.record import Record
from physio_ext.io.sheet import RECORD_COLUMNS, Sheet, Source, read_sheet, words

OLDEST = 90.0  # Stands for any age that de-identification hides as "over 89".

# For each quantity: the units that a column's name may end with, in years, cm or kg.
_UNITS: dict[str, dict[str, float]] = {
    "age": {
        **dict.fromkeys(("years", "year", "yrs", "yr", "y"), 1),
        **{"months": 1 / 12, "weeks": 7 / 365.25, "days": 1 / 365.25},
    },
    "height": {"cm": 1, "m": 100, "in": 2.54, "inch": 2.54, "inches": 2.54},
    "weight": {"kg": 1, "kgs": 1, "g": 0.001, **dict.fromkeys(("lb", "lbs", "pounds"), 0.45359237)},
}
_UNIT_FORMS = ("{}", "({})", "[{}]", "in {}", "(in {})")
PLAUSIBLE_STATIC = {"age": (0, 125, "years"), "height": (20, 275, "cm"), "weight": (0.2, 650, "kg")}
_SEX_COLUMNS = ("sex", "gender", "male", "is_male")
_SEXES = {
    **dict.fromkeys(("m", "male", "man"), 1.0),
    **dict.fromkeys(("f", "female", "woman", "w"), 0.0),
    **dict.fromkeys(("u", "unknown", "o", "other", "x", "-1"), np.nan),
}


def read_demographics(
    path: Source,
    *,
    records: Mapping[str, Record] | None = None,
    record: str | None = None,
    patient: str | None = None,
    columns: Mapping[str, str] | None = None,
    male: str | int | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8",
) -> pd.DataFrame:
    """Read `age` (years), `male` (1 or 0), `height` (cm) and `weight` (kg), by record name.

    Only the quantities that the table has are returned, NaN where unknown. A unit at the end of a
    column's name, as in "Weight (lb)", is converted.

    Args:
        records, record, patient, decimal, encoding: As for `read_outcomes`.
        columns: The columns of "age", "sex", "height" or "weight", where their names are unusual.
        male: The code for male, where sex is given as two codes, such as 1 and 2.
    """
    columns = columns or {}
    if unknown := set(columns) - {"sex", *_UNITS}:
        raise ValueError(f"columns may name age, sex, height and weight, not {sorted(unknown)}")
    expected = [*columns.values(), *([record] if record else RECORD_COLUMNS)]
    sheet = read_sheet(path, expected, encoding)
    record = record_column(sheet, records, record, patient)
    names = unique_names(sheet, record)
    table = pd.DataFrame(demographics(sheet, columns, male, decimal), index=names)
    if table.columns.empty:
        raise sheet.missing("no column of age, sex, height or weight; name them with columns=")
    if patient := patient_column(sheet, patient, record):
        table["patient"] = row_names(sheet, patient)
    return table


def demographics(
    sheet: Sheet, columns: Mapping[str, str], male: str | int | None, decimal: str | None
) -> dict[str, np.ndarray]:
    """Those of age, male, height and weight that a sheet has."""
    found: dict[str, np.ndarray] = {}
    for quantity, units in _UNITS.items():
        names = [quantity + form.format(unit) for unit in units for form in _UNIT_FORMS]
        column = sheet.find(columns.get(quantity), [quantity, *names])
        if column is None:
            if odd := [
                c for c in sheet.columns if fold(c).startswith((f"{quantity}(", f"{quantity}["))
            ]:
                raise sheet.error(
                    f"column {odd[0]!r} has a unit that is not one of {', '.join(units)}; "
                    "convert it, or choose a column with columns="
                )
            continue
        found[quantity] = _measure(sheet, column, quantity, decimal)
        if quantity == "height" and "age" in found:
            adults = (found["age"] >= 18) & np.isfinite(found["height"])
            if adults.any() and found["height"][adults].max() < 90:
                problem = "is too short for an adult; for inches, name the column 'height (in)'"
                raise sheet.cell_error(column, adults.argmax(), problem)
    if column := sheet.find(columns.get("sex"), _SEX_COLUMNS):
        found["male"] = is_male(sheet, column, male)
    return {name: found[name] for name in ("age", "male", "height", "weight") if name in found}


def _measure(sheet: Sheet, column: str, quantity: str, decimal: str | None) -> np.ndarray:
    if quantity == "age":
        hidden = r"^(> ?89|(>=|≥) ?90|90 ?\+)$"
        ages = pc.replace_substring_regex(sheet.text(column), hidden, f"{OLDEST:g}")
        sheet = replace(sheet, columns={**sheet.columns, column: ages})
    values = numbers(sheet, column, decimal) * _UNITS[quantity].get(words(column)[-1], 1)
    low, high, unit = PLAUSIBLE_STATIC[quantity]
    # Negative numbers, and a zero that cannot be a measurement, are codes for "unknown".
    values[(values < 0) | ((values == 0) & (low > 0))] = np.nan
    if (wrong := (values < low) | (values > high)).any():
        raise sheet.cell_error(
            column,
            wrong.argmax(),
            f"is outside {low} to {high} {unit}; correct it, leave it blank, or end the "
            f"column's name with its unit ({', '.join(_UNITS[quantity])})",
        )
    return values


def is_male(sheet: Sheet, column: str, male: str | int | None = None) -> np.ndarray:
    """A column of sexes as 1 and 0, NaN where it is unknown or neither."""
    if male is None and fold(column) in ("male", "ismale"):
        values = numbers(sheet, column, ".", truth_words=True)
        if (wrong := ~(np.isin(values, (0, 1)) | np.isnan(values))).any():
            raise sheet.cell_error(column, wrong.argmax(), "is neither 1 nor 0")
        return values
    text = sheet.text(column).to_pandas().str.lower().str.replace(r"\.0+$", "", regex=True)
    text = text.mask(is_blank(sheet, column), "unknown")
    sexes, problem = _SEXES, "is not M or F; pass the code for male, as in male=1"
    if male is not None:
        code = str(male).lower()
        sexes = {word: sex for word, sex in _SEXES.items() if np.isnan(sex)} | {code: 1.0}
        others = text[~text.isin(sexes)].value_counts().index
        if len(others) and _SEXES.get(others[0]) == 1:
            problem = f"means male, and is not the code male={male!r}"
        elif len(others):
            sexes[others[0]] = 0.0
            problem = f"is a third code, beside male={male!r} and {others[0]!r}"
    if (wrong := ~text.isin(sexes).to_numpy()).any():
        raise sheet.cell_error(column, wrong.argmax(), problem)
    return text.map(sexes).to_numpy(float)

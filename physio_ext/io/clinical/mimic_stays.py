"""MIMIC-III's and MIMIC-IV's ICU stays, with the patient's age, sex and death."""

import os

import numpy as np
import pandas as pd

from physio_ext.io.cells import numbers
from physio_ext.io.clinical.demographics import OLDEST, is_male
from physio_ext.io.clinical.mimic_tables import (
    STAY_COLUMNS,
    find_table,
    read_columns,
    stay_column,
    timestamps,
)
from physio_ext.io.keyed import row_names, unique_names
from physio_ext.io.sheet import Sheet


def read_mimic_stays(folder: str | os.PathLike[str]) -> pd.DataFrame:
    """Read the tables `icustays`, `patients` and `admissions` as one row a stay, by stay id.

    Returns:
        `patient` and `admission` (ids, as text); `stay_start` and `stay_end`; `age` at the start,
        where 90 is any age above 89; `male`; `died` in that hospital admission, and `death`, its
        time; `death_date`, of a death in hospital or after it; and `inputs_charted`, false for a
        stay whose drugs `read_mimic_inputs` cannot know.
    """
    stays = read_columns(
        find_table(folder, "icustays"),
        [*STAY_COLUMNS, "subject_id", "hadm_id", "intime", "outtime", "dbsource"],
    )
    patients = read_columns(
        find_table(folder, "patients"),
        ["subject_id", "gender", "dob", "anchor_age", "anchor_year", "dod"],
    )
    admissions = read_columns(
        find_table(folder, "admissions"), ["hadm_id", "deathtime", "hospital_expire_flag"]
    )
    patient, admission = _rows(stays, patients, "subject_id"), _rows(stays, admissions, "hadm_id")
    start = timestamps(stays, "intime")
    if "anchor_age" in patients.columns:
        age, year = (
            numbers(patients, patients.require(name), ".")[patient]
            for name in ("anchor_age", "anchor_year")
        )
        age = age + pd.DatetimeIndex(start).year.to_numpy() - year
    else:
        # Patients over 89 were "born" 300 years before their first admission.
        age = (start - timestamps(patients, "dob")[patient]) / np.timedelta64(1, "D") / 365.25
    charted = np.full(len(start), True)
    if stay_column(stays) == "icustay_id":
        # "both" is a stay that was partly charted in CareVue.
        sources = stays.text(stays.require("dbsource")).to_pandas()
        charted = (sources.str.lower() == "metavision").to_numpy()
    died = numbers(admissions, admissions.require("hospital_expire_flag"), ".", truth_words=True)
    return pd.DataFrame(
        {
            "patient": row_names(stays, "subject_id"),
            "admission": row_names(stays, "hadm_id"),
            "stay_start": start,
            "stay_end": timestamps(stays, "outtime"),
            "age": np.minimum(age, OLDEST),
            "male": is_male(patients, patients.require("gender"))[patient],
            "died": died[admission],
            "death": timestamps(admissions, "deathtime")[admission],
            "death_date": timestamps(patients, "dod")[patient],
            "inputs_charted": charted,
        },
        index=unique_names(stays, stay_column(stays)).rename("stay"),
    )


def _rows(stays: Sheet, other: Sheet, key: str) -> np.ndarray:
    """For each stay, the row of `other` that has its `key`."""
    rows = unique_names(other, other.require(key)).get_indexer(row_names(stays, stays.require(key)))
    if (rows < 0).any():
        problem = f"is not in {other.label}; the tables must be of one release"
        raise stays.cell_error(key, rows.argmin(), problem)
    return rows

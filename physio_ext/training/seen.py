"""Recognising, in another cohort, the patients that a model was fitted on.

A saved run may travel, so it keeps checksums and rounded demographics, not names.
"""

import hashlib
from collections import ChainMap
from typing import Any

import pandas as pd

from physio_ext.cohorts import Cohort
from physio_ext.cohorts.inputs import Inputs

#: `recordings`: checksums of samples. `patients`: by the checksum of an id, what `_TRAITS` names.
Seen = dict[str, Any]
# How far two records of one patient can differ, and what is rounded away.
_TRAITS = {"male": (0, 1), "age": (15, 5), "height": (8, 4)}


def remember(inputs: Inputs, *cohorts: Cohort) -> Seen:
    """The cohorts' patients, whose recordings are told by the samples of a model's `inputs`."""
    recordings = [key for cohort in cohorts for key in _recordings(inputs, cohort)]
    patients = {
        _key(row["patient"]): [
            None if pd.isna(row[name]) else round(row[name] / unit) * unit
            for name, (_, unit) in _TRAITS.items()
        ]
        for cohort in cohorts
        for row in _identified(cohort).to_dict("records")
    }
    return joined({"recordings": recordings, "patients": patients})


def joined(*parts: Seen) -> Seen:
    return {
        "recordings": sorted({key for part in parts for key in part["recordings"]}),
        "patients": dict(sorted(ChainMap(*(part["patients"] for part in parts)).items())),
    }


def seen_patients(seen: Seen, inputs: Inputs, cohort: Cohort, *, by_id: bool = True) -> set[str]:
    """The patients who have a recording that was seen, under whatever name, or an id that was.

    Sites number their patients alike, so an id counts only if sex, age and height could agree.
    """
    recordings = set(seen["recordings"])
    owned = zip(cohort.records["patient"], _recordings(inputs, cohort), strict=True)
    found = {patient for patient, key in owned if key in recordings}
    for row in _identified(cohort).to_dict("records") if by_id else ():
        traits = seen["patients"].get(_key(row["patient"]))
        if traits and not any(
            old is not None and abs(row[name] - old) > most
            for old, (name, (most, _)) in zip(traits, _TRAITS.items(), strict=True)
        ):
            found.add(row["patient"])
    return found


def _recordings(inputs: Inputs, cohort: Cohort) -> list[str]:
    """Each record's key: of each channel's first source that varies or, with none, of its name."""
    texts = [""] * len(cohort.records)
    for channel in sorted(inputs.channels, key=lambda channel: channel.name):
        by_record = zip(*(cohort.digests([each.name]) for each in channel.sources), strict=True)
        for row, digests in enumerate(by_record):
            texts[row] += next(filter(None, digests), "")
    return [_key(text or name) for text, name in zip(texts, cohort.records.index, strict=True)]


def _identified(cohort: Cohort) -> pd.DataFrame:
    """The records whose patient is known, and is not just the record's name."""
    records = cohort.records
    return records if (records["patient"] != records.index).any() else records[:0]


def _key(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]

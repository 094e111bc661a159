"""Recognising, in another cohort, the patients that a model was fitted on.

A saved run may travel, so it keeps checksums and rounded demographics, not names.
"""

import hashlib
from collections.abc import Sequence
from typing import Any

import pandas as pd

from physio_ext.cohorts import Cohort

#: `recordings`: checksums of samples. `patients`: by the checksum of an id, what `_TRAITS` names.
Seen = dict[str, Any]
# How far two records of one patient can differ, and what is rounded away.
_TRAITS = {"male": (0, 1), "age": (15, 5), "height": (8, 4)}


def remember(sources: Sequence[str], *cohorts: Cohort, earlier: Sequence[Seen] = ()) -> Seen:
    """`sources` are the model's channels, whose samples tell a recording."""
    recordings = {digest for seen in earlier for digest in seen["recordings"]}
    patients = {key: traits for seen in earlier for key, traits in seen["patients"].items()}
    for cohort in cohorts:
        recordings |= {_key(digest) for digest in cohort.digests(sources) if digest}
        for row in _identified(cohort).to_dict("records"):
            patients[_key(row["patient"])] = [
                None if pd.isna(row[name]) else round(row[name] / unit) * unit
                for name, (_, unit) in _TRAITS.items()
            ]
    return {"recordings": sorted(recordings), "patients": dict(sorted(patients.items()))}


def seen_patients(
    seen: Seen, sources: Sequence[str], cohort: Cohort, *, by_id: bool = True
) -> set[str]:
    """The patients who have a recording that was seen, under whatever name, or an id that was.

    Sites number their patients alike, so an id counts only if sex, age and height could agree.
    """
    recordings = set(seen["recordings"])
    owned = zip(cohort.records["patient"], cohort.digests(sources), strict=True)
    found = {patient for patient, digest in owned if _key(digest) in recordings}
    for row in _identified(cohort).to_dict("records") if by_id else ():
        traits = seen["patients"].get(_key(row["patient"]))
        if traits and not any(
            old is not None and abs(row[name] - old) > most
            for old, (name, (most, _)) in zip(traits, _TRAITS.items(), strict=True)
        ):
            found.add(row["patient"])
    return found


def _identified(cohort: Cohort) -> pd.DataFrame:
    """The records whose patient is known, and is not just the record's name."""
    records = cohort.records
    return records if (records["patient"] != records.index).any() else records[:0]


def _key(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]

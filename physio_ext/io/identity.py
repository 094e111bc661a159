"""Guards against a table's rows being put into the wrong records, when no column was named."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from physio_ext.io.channels import Aliases, describe, fold
from physio_ext.io.series import Rows, run_starts
from physio_ext.io.sheet import STAY_COLUMNS, Sheet

_STAY_NAME = re.compile(
    r"(icu|unit|patientunit|hosp|hospital)?(stay|episode|encounter|admission|adm|visit|session|csn)"
    r"(id|no|nr|num|number|key|seq|#)?"
)
_ID_ENDINGS = ("id", "mrn", "number")
_BREAK = 3600  # Seconds between two stays, at least.


def check_records(
    sheet: Sheet,
    record: str | None,
    used: Collection[str | None],
    aliases: Aliases | None,
    rows: Rows,
    channel: str | None,
) -> None:
    """Refuse to merge patients or stays because their column has an unfamiliar name."""
    if record and fold(record) in map(fold, STAY_COLUMNS):
        return
    if record and fold(record) == "id" and len(rows.ends) == len(rows.records) > 2:
        raise sheet.error(
            f"column {record!r} differs in every row; pass record= to name the column of "
            f"records, even if that is {record!r}"
        )
    unknown = [c for c in sheet.columns if c not in used and not describe(c, False, aliases).name]
    if not unknown:
        return
    stays = _Stays(
        rows.records, rows.seconds, sheet.labels(channel)[0][rows.order] if channel else None
    )
    for column in unknown:
        named = _STAY_NAME.fullmatch(fold(column)) or (
            record is None
            and (column == next(iter(sheet.columns)) or fold(column).endswith(_ID_ENDINGS))
        )
        if not named and (sheet.columns[column].null_count or not stays.could_split):
            continue
        values = sheet.spellings(column)[0][rows.order]
        if stays.varies(values) if named else stays.overlap(values) or stays.follow(values):
            problem, otherwise = "no record column", "remove it if the table is one record"
            if record:
                problem = f"column {column!r} seems to tell apart the stays of one {record!r}"
                otherwise = f"record={record!r} to join them"
            raise sheet.error(
                f"{problem}; pass record={column!r} if that names the records, or {otherwise}"
            )


class _Stays:
    """Sorted rows, and the ways in which a column of stays would divide each record's."""

    def __init__(self, records: np.ndarray, times: np.ndarray, channels: np.ndarray | None) -> None:
        self._records = records
        self._within = records[1:] == records[:-1]
        steps = np.where(self._within, np.diff(times), np.nan)
        forward = steps[steps > 0]
        self._breaks = steps > max(_BREAK, 10 * np.median(forward) if len(forward) else 0)
        # Rows of one record, time and channel share a slot.
        self._slots = np.concatenate([[0], np.cumsum(steps != 0)])
        if channels is not None:
            self._slots = _pairs(self._slots, channels)
        self._repeats = len(times) - 1 - self._slots.max()
        self.could_split = self._repeats > 0 or self._breaks.any()

    def varies(self, values: np.ndarray) -> bool:
        return bool(self._changes(values).any())

    def follow(self, values: np.ndarray) -> bool:
        """Whether the values change only after long breaks, and never come back."""
        changes = self._changes(values)
        if not changes.any() or (changes & ~self._breaks).any():
            return False
        return len(run_starts(self._records, values)) == _pairs(self._records, values).max() + 1

    def overlap(self, values: np.ndarray) -> bool:
        """Whether a few values account for the repeated times, as stays that each start at 0 do."""
        if not self._repeats:
            return False
        extra = _pairs(self._records, values).max() - self._records[-1]
        if not 0 < 2 * extra <= self._repeats:
            return False
        left = len(values) - 1 - _pairs(self._slots, values).max()
        return 10 * left <= self._repeats

    def _changes(self, values: np.ndarray) -> np.ndarray:
        return self._within & (values[1:] != values[:-1])


def _pairs(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """A number from 0 up for each distinct pair of codes."""
    return pd.factorize(first.astype(np.int64) * (int(second.max()) + 1) + second)[0]

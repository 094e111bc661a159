"""Times in many records, on one axis that can be searched.

A moment is the complex number ``record + 1j * time``. NumPy orders those by record and then by
time, and adding ``1j * seconds`` never leaves the record or rounds as an offset would.
"""

import numpy as np
import pandas as pd


def moments(*tables: pd.DataFrame) -> list[np.ndarray]:
    """The moments of each table's ``record`` and ``time`` columns."""
    records = pd.Index(np.concatenate([table["record"].unique() for table in tables])).unique()
    times = [table["time"].to_numpy(float) for table in tables]
    if not all(np.isfinite(column).all() for column in times):
        raise ValueError("times must be finite")
    return [
        records.get_indexer(table["record"]) + 1j * column
        for table, column in zip(tables, times, strict=True)
    ]


def spaced(when: np.ndarray, seconds: float) -> np.ndarray:
    """The rows kept, in order, when each one kept suppresses the next ``seconds`` of its record."""
    order = np.argsort(when, kind="stable")
    following = np.searchsorted(when[order], when[order] + 1j * seconds).tolist()
    kept, row = [], 0
    while row < len(following):
        kept.append(row)
        row = max(following[row], row + 1)
    return order[kept]

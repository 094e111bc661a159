"""px.read_table against the obvious pandas script, on the tables in PHYSIO_EXT_DATA."""

import os
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import harness
import physio_ext as px


def wide_in_pandas(path: Path) -> dict[object, np.ndarray]:
    table = pd.read_csv(path, parse_dates=["time"]).sort_values(["record", "time"])
    channels = ["hr", "sbp", "dbp", "map"]
    table[channels] = table[channels].where(table[channels] != 0)
    return {
        (name, c): rows[c].to_numpy() for name, rows in table.groupby("record") for c in channels
    }


def long_in_pandas(path: Path) -> dict[object, np.ndarray]:
    table = pd.read_csv(path, dtype={"record": str})
    values = table.value.where(table.value != 0).groupby([table.record, table.channel, table.time])
    return {key: rows.to_numpy() for key, rows in values.mean().groupby(level=[0, 1])}


def case(folder: str, key: tuple[str, str], long: bool) -> harness.Case:
    path = Path(os.environ["PHYSIO_EXT_DATA"], folder, "vitals.csv.gz")

    def one_series(name: str, found: dict) -> list[np.ndarray]:
        values = found[key[0]][key[1]].values if name == harness.OURS else found[key]
        return [values[~np.isnan(values)]]

    rival = long_in_pandas if long else wide_in_pandas
    contenders = {harness.OURS: lambda: px.read_table(path), "pandas": lambda: rival(path)}
    return harness.Case(contenders, compared=one_series)


if __name__ == "__main__":
    cases = {
        "Challenge 2009, wide, 608,190 rows": ("challenge2009", ("a40006n", "map"), False),
        "Challenge 2012, long, 1,100,383 rows": ("challenge2012", ("132539", "HR"), True),
    }
    harness.main("read_table", {name: partial(case, *given) for name, given in cases.items()})

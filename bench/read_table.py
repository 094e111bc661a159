"""px.read_table against the obvious pandas script, on simulated and real tables."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

import harness
import physio_ext as px

_FOLDER = TemporaryDirectory()


def wide_in_pandas(path: Path, **spelling: Any) -> dict[object, np.ndarray]:
    table = pd.read_csv(path, parse_dates=["time"], index_col=False, **spelling)
    table = table.sort_values(["record", "time"])
    channels = ["hr", "sbp", "dbp", "map"]
    table[channels] = table[channels].where(table[channels] != 0)
    return {
        (name, c): rows[c].to_numpy() for name, rows in table.groupby("record") for c in channels
    }


def long_in_pandas(path: Path) -> dict[object, np.ndarray]:
    table = pd.read_csv(path, dtype={"record": str})
    values = table.value.where(table.value != 0).groupby([table.record, table.channel, table.time])
    return {key: rows.to_numpy() for key, rows in values.mean().groupby(level=[0, 1])}


def compare(path: Path, rival: Callable[[Path], dict], key: tuple[object, str]) -> harness.Case:
    def one_series(name: str, found: dict) -> list[np.ndarray]:
        values = found[str(key[0])][key[1]].values if name == harness.OURS else found[key]
        return [values[~np.isnan(values)]]

    contenders = {harness.OURS: lambda: px.read_table(path), "pandas": lambda: rival(path)}
    return harness.Case(contenders, compared=one_series)


def real(folder: str, rival: Callable[[Path], dict], key: tuple[object, str]) -> harness.Case:
    return compare(Path(os.environ["PHYSIO_EXT_DATA"], folder, "vitals.csv.gz"), rival, key)


def saved(rows: int, per_record: int, tail: str = "", **spelling: Any) -> harness.Case:
    """A simulated wide table, saved with the options of `to_csv` and `tail` after each row."""
    rng, row = np.random.default_rng(0), np.arange(rows)
    table = pd.DataFrame({"record": row // per_record})
    table["time"] = pd.Timestamp("2024-03-14") + pd.to_timedelta(row % 30_000, "min")
    table[["hr", "sbp", "dbp", "map"]] = rng.normal(80, 9, (rows, 4)).round(1)
    header, body = table.to_csv(index=False, **spelling).split("\n", 1)
    path = Path(_FOLDER.name, "wide.csv")
    path.write_text(header + "\n" + body.replace("\n", f"{tail}\n"))
    return compare(path, partial(wide_in_pandas, **spelling), (0, "map"))


def shuffled(rows: int) -> harness.Case:
    """A simulated long table of 2,000 records, in no order."""
    rng, path = np.random.default_rng(0), Path(_FOLDER.name, "long.csv")
    table = {
        "record": rng.integers(2000, size=rows),
        "time": rng.integers(172_800, size=rows),
        "channel": rng.choice(["hr", "map", "sbp", "dbp", "spo2"], rows),
        "value": rng.integers(1, 200, rows),
    }
    pd.DataFrame(table).to_csv(path, index=False)
    return compare(path, long_in_pandas, ("0", "map"))


if __name__ == "__main__":
    european = {"sep": ";", "decimal": ",", "date_format": "%d.%m.%Y %H:%M"}
    cases: dict[str, Callable[[], harness.Case]] = {
        "Challenge 2009, wide, 608,190 rows": partial(
            real, "challenge2009", wide_in_pandas, ("a40006n", "map")
        ),
        "Challenge 2012, long, 1,100,383 rows": partial(
            real, "challenge2012", long_in_pandas, ("132539", "HR")
        ),
        "Simulated, 60 rows": partial(saved, 60, 60),
        "Simulated, 5,000 records of 6 rows": partial(saved, 30_000, 6),
        "Simulated, 300,000 rows, day first, decimal commas": partial(
            saved, 300_000, 3000, **european
        ),
        "Simulated, 300,000 rows that end in a separator": partial(saved, 300_000, 3000, ","),
        "Simulated, long, 2,000,000 shuffled rows": partial(shuffled, 2_000_000),
    }
    harness.main("read_table", cases)

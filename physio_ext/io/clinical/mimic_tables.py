"""MIMIC's CSV tables, read a block at a time so that only the rows wanted are ever held."""

import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from physio_ext.io.cells import is_blank
from physio_ext.io.channels import fold
from physio_ext.io.sheet import Sheet
from physio_ext.io.text_tables import TextTable, table_errors
from physio_ext.io.times import read_times

STAY_COLUMNS = ("stay_id", "icustay_id")  # In MIMIC-IV and MIMIC-III.


def find_table(folder: str | os.PathLike[str], *names: str) -> Path:
    """The table with one of `names`, in either case, in `folder` or its `hosp` or `icu` folder."""
    folder = Path(folder).expanduser()
    if not folder.is_dir():
        raise FileNotFoundError(f"{folder}: not a folder; give the one that holds MIMIC's tables")
    files = {
        path.name.lower(): path
        for place in ("core", "hosp", "icu", ".")  # MIMIC-IV 1.0 had its patients in core.
        for path in (folder / place).glob("*")
        if path.is_file()
    }
    wanted = [f"{name}{suffix}" for name in names for suffix in (".csv", ".csv.gz")]
    if found := [files[name] for name in wanted if name in files]:
        return found[0]
    raise FileNotFoundError(
        f"{folder}: no {' or '.join(wanted)}, in upper or lower case, here or in hosp or icu"
    )


def read_columns(
    path: Path, columns: Iterable[str], keep: Callable[[Sheet], np.ndarray] | None = None
) -> Sheet:
    """Those of `columns` that a table has, in lower case; of each block, the rows to `keep`."""
    columns = list(columns)
    with table_errors(path, "utf-8"):
        text = TextTable(path, columns, "utf-8")
        header = {fold(name): index for index, name in enumerate(text.header)}
        present = {name: header[fold(name)] for name in columns if fold(name) in header}
        if not present:
            raise ValueError(f"{path}: not MIMIC's table; its columns are {text.header}")

        def sheet(table: pa.Table, rows: np.ndarray) -> Sheet:
            cells = dict(zip(present, table.columns, strict=True))
            return Sheet(str(path), cells, lambda row: f"row {rows[row] + 1}", text.separator)

        blocks, numbers, first = [], [], 0
        for block in text.blocks(list(present.values())):
            rows = first + np.arange(len(block))
            first += len(block)
            if keep:
                kept = keep(sheet(block, rows))
                block, rows = block.filter(kept), rows[kept]
            blocks.append(block)
            numbers.append(rows)
    if first == 0:
        raise ValueError(f"{path}: the table has no rows")
    return sheet(pa.concat_tables(blocks), np.concatenate(numbers))


def stay_column(sheet: Sheet) -> str:
    return sheet.find(None, STAY_COLUMNS) or sheet.require(STAY_COLUMNS[0])


def timestamps(sheet: Sheet, column: str) -> np.ndarray:
    """A column of dates and times as `datetime64[us]`, NaT where blank."""
    sheet = replace(sheet, columns={column: sheet.columns[sheet.require(column)]})
    filled = ~is_blank(sheet, column)
    values = np.full(len(filled), np.datetime64("NaT", "us"))
    if filled.any():
        try:
            times = read_times(sheet.select(filled), column, None, None, None).values
        except ValueError as error:  # These readers have none of the options that it suggests.
            cause = str(error).rpartition("; ")[0] or error
            raise ValueError(f"{cause}; MIMIC writes 2150-03-14 08:00:00") from None
        if times.dtype.kind != "M":
            raise sheet.cell_error(column, filled.argmax(), "is not a date")
        values[filled] = times
    return values

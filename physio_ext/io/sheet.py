"""A user's table as named columns of cells, whether it came as text, Parquet or a DataFrame."""

import os
import re
import unicodedata
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import SupportsInt, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from physio_ext.io.channels import fold
from physio_ext.io.text_tables import TextTable, table_errors

Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame

_WHOLE = re.compile(r"\d+(\.0+)?")

# Default names of the columns that identify a row, the most specific first.
SUBJECT_COLUMNS = ("subject_id", "subject", "patient_id", "patient", "mrn")
STAY_COLUMNS = (
    *("record", "record_id", "record_name", "case_id", "case", "stay_id", "icustay_id", "stay"),
)
RECORD_COLUMNS = (
    *(*STAY_COLUMNS, "hadm_id", "encounter_id", "admission_id", "visit_id", "id"),
    *SUBJECT_COLUMNS,
)
MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "\\n", "-", "--", "–", ".", "?")
MAX_CELLS = 2**30  # In a Parquet file, where a few bytes can stand for any number.


@dataclass
class Sheet:
    """Columns by name, and what an error needs to point at a cell."""

    label: str
    columns: dict[str, pa.ChunkedArray]
    locate: Callable[[int], str]
    separator: str | None = None

    def error(self, problem: str) -> ValueError:
        return ValueError(f"{self.label}: {problem}")

    def cell_error(self, column: str, row: SupportsInt, problem: str) -> ValueError:
        cells = self.columns[column][int(row) : int(row) + 1]
        with suppress(pa.ArrowException):  # Python has no date beyond the year 9999.
            cells = cells.cast(pa.string())
        value = cells[0].as_py()
        cell = "an empty cell" if value is None else repr(str(value))
        return self.error(f"{self.locate(int(row))}, column {column!r}: {cell} {problem}")

    def find(self, name: str | None, defaults: Iterable[str] = ()) -> str | None:
        """The column `name`, which must exist; without a name, the first default that does."""
        if name is not None:
            return self.require(name)
        present = {fold(column) for column in self.columns}
        return next((self.require(each) for each in defaults if fold(each) in present), None)

    def require(self, name: str) -> str:
        if name in self.columns:
            return name
        matches = [column for column in self.columns if fold(column) == fold(_tidy(name))]
        if len(matches) > 1:
            raise self.error(f"columns {matches} could each be {name!r}; give the exact name")
        if not matches:
            raise self.missing(f"no column {name!r}")
        return matches[0]

    def missing(self, problem: str) -> ValueError:
        return self.error(f"{problem}; the columns are {list(self.columns)}")

    def _strings(self, column: str) -> pa.ChunkedArray:
        cells = self.columns[column]
        if pa.types.is_floating(cells.type):
            with suppress(pa.ArrowException):  # Long ids would be written with an exponent.
                cells = cells.cast(pa.int64())
        try:
            return cells.cast(pa.string()).fill_null("")
        except pa.ArrowException as error:
            raise self.error(f"column {column!r} holds neither text nor numbers") from error

    def text(self, column: str) -> pa.ChunkedArray:
        """The cells as trimmed text, empty where blank."""
        return pc.utf8_trim_whitespace(self._strings(column))

    def spellings(self, column: str) -> tuple[np.ndarray, list[str]]:
        """Each row's index into a column's distinct texts, and those texts."""
        codes, distinct = encode(self._strings(column))
        spellings = [_tidy(spelling) for spelling in distinct.to_pylist()]
        filled = [spelling for spelling in spellings if spelling.lower() not in MISSING]
        if filled and all(map(_WHOLE.fullmatch, filled)):
            # Numbers, perhaps saved as floats. Among them, "NA" is not a name.
            spellings = [s.partition(".")[0] if s[:1].isdecimal() else "" for s in spellings]
        names = {name: code for code, name in enumerate(dict.fromkeys(spellings))}
        if len(names) < len(spellings):
            codes = np.array([names[spelling] for spelling in spellings])[codes]
        return codes, list(names)

    def labels(self, column: str) -> tuple[np.ndarray, list[str]]:
        """`spellings` for a column of names, of which none may be blank."""
        codes, names = self.spellings(column)
        for code, name in enumerate(names):
            if name in ("", "-", "?"):
                raise self.cell_error(column, np.argmax(codes == code), "needs a name")
            if "+" in name and re.fullmatch(r"\d([.,]\d+)?[eE]\+\d+", name):
                problem = "is an id that a spreadsheet has rounded; export the column as text"
                raise self.cell_error(column, np.argmax(codes == code), problem)
        return codes, names

    def select(self, keep: np.ndarray) -> "Sheet":
        """The rows where `keep` is true."""
        rows = np.flatnonzero(keep)
        columns = {name: cells.take(rows) for name, cells in self.columns.items()}
        return Sheet(self.label, columns, lambda row: self.locate(int(rows[row])), self.separator)


def local_path(path: str | os.PathLike[str]) -> Path:
    """A path on this machine. The libraries that parse files would fetch a URL."""
    if "://" in os.fspath(path):
        raise ValueError(f"{path}: only local files are read; download it first")
    return Path(path).expanduser()


def read_sheet(source: Source, expected: Iterable[str], encoding: str) -> Sheet:
    """Read a table. In a text file, the header is the fullest row with an `expected` name."""
    if isinstance(source, pd.DataFrame):
        return _from_frame(source)
    path = local_path(source)
    if not path.is_file():
        raise FileNotFoundError(f"{path}: {'a folder, not a' if path.is_dir() else 'no such'} file")
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".zip", ".pkl", ".pickle"):
        raise ValueError(f"{path}: {path.suffix} files are not read; save it as CSV or Parquet")
    with table_errors(path, encoding):
        if path.suffix.lower() in (".parquet", ".pq"):
            return _from_parquet(path)
        text = TextTable(path, expected, encoding)
        return _sheet(str(path), text.header, text.columns(), text.locate, text.separator)


def encode(cells: pa.Array | pa.ChunkedArray) -> tuple[np.ndarray, pa.Array]:
    """Each cell's index among the distinct ones, and those. None may be null."""
    encoded = pa.chunked_array(cells if isinstance(cells, pa.ChunkedArray) else [cells])
    encoded = encoded.dictionary_encode().combine_chunks()
    return encoded.indices.to_numpy(), encoded.dictionary


def words(column: str) -> list[str]:
    """The words in the name of a column, in lower case. The last is often its unit."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-zμ]+|[A-Z]+", column)] or [""]


def _tidy(name: str) -> str:
    """A name without the differences that cannot be seen."""
    if name.isascii() and name.isalnum():
        return name
    return " ".join(unicodedata.normalize("NFKC", re.sub("[\0\u200b\ufeff]", "", name)).split())


def _row_number(row: int) -> str:
    return f"row {row + 1}"


def _from_frame(frame: pd.DataFrame) -> Sheet:
    if isinstance(frame.index, pd.DatetimeIndex | pd.TimedeltaIndex) and frame.index.name is None:
        frame = frame.rename_axis("time")
    frame = frame.reset_index([n for n in frame.index.names if n and n not in frame.columns])
    columns = [_from_series(cells) for _, cells in frame.items()]
    return _sheet("DataFrame", [str(name) for name in frame.columns], columns, _row_number)


def _from_series(cells: pd.Series) -> pa.ChunkedArray:
    # Arrow refuses a column of mixed Python objects, and would give a period as its ordinal.
    if cells.dtype == object or isinstance(cells.dtype, pd.PeriodDtype):
        cells = cells.astype("string")
    try:
        return pa.table([pa.array(cells)], names=[""])[0]
    except (pa.ArrowException, TypeError) as error:
        raise ValueError(f"DataFrame: column {cells.name!r} is {cells.dtype}: {error}") from error


def _from_parquet(path: Path) -> Sheet:
    with pa.OSFile(str(path)) as file:
        parquet = pyarrow.parquet.ParquetFile(file, page_checksum_verification=True)
        groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
        cells = sum(g.column(i).num_values for g in groups for i in range(g.num_columns))
        if (cells := max(cells, parquet.metadata.num_rows)) > MAX_CELLS:
            raise ValueError(f"{path}: it has {cells:,} cells, and the limit is {MAX_CELLS:,}")
        table = parquet.read()
    table.validate(full=True)
    return _sheet(str(path), table.column_names, table.columns, _row_number)


def _sheet(
    label: str,
    header: list[str],
    columns: list[pa.ChunkedArray],
    locate: Callable[[int], str],
    separator: str | None = None,
) -> Sheet:
    sheet = Sheet(label, {}, locate, separator)
    for name, cells in zip(map(_tidy, header), columns, strict=False):
        if name in sheet.columns:
            raise sheet.error(f"two columns are named {name!r}")
        if name and not name.startswith(("Unnamed: ", "__index_level_")):  # pandas's row numbers
            sheet.columns[name] = cells
    if not sheet.columns or len(columns[0]) == 0:
        raise sheet.error("the table has no rows")
    return sheet

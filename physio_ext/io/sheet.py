"""A user's table as named columns of cells, whether it came as text, Parquet or a DataFrame."""

import csv
import io
import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import reduce
from itertools import islice
from pathlib import Path
from typing import SupportsInt, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from physio_ext.io.channels import fold

Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame

_SEPARATORS = ",;\t|"
_HEADER_ROWS = 50  # The header lies within this many rows that are not empty.

# Default names of the columns that identify a row, the most specific first.
SUBJECT_COLUMNS = ("subject_id", "subject", "patient_id", "patient", "mrn")
RECORD_COLUMNS = (
    *("record", "record_id", "record_name", "case_id", "case", "stay_id", "icustay_id", "stay"),
    *("hadm_id", "encounter_id", "admission_id", "visit_id", "id", *SUBJECT_COLUMNS),
)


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
        value = self.columns[column][int(row)].as_py()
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
        try:
            return self.columns[column].cast(pa.string()).fill_null("")
        except pa.ArrowException as error:
            raise self.error(f"column {column!r} holds neither text nor numbers") from error

    def text(self, column: str) -> pa.ChunkedArray:
        """The cells as trimmed text, empty where blank."""
        return pc.utf8_trim_whitespace(self._strings(column))

    def labels(self, column: str) -> tuple[np.ndarray, list[str]]:
        """Each row's index into a column's distinct names, and those names. None may be blank."""
        encoded = self._strings(column).dictionary_encode().combine_chunks()
        spellings = [_tidy(spelling) for spelling in encoded.dictionary.to_pylist()]
        if all(re.fullmatch(r"\d+(\.0+)?", spelling) for spelling in spellings):
            spellings = [spelling.partition(".")[0] for spelling in spellings]  # Saved as floats.
        names = {name: code for code, name in enumerate(dict.fromkeys(spellings))}
        codes = encoded.indices.to_numpy()
        if len(names) < len(spellings):
            codes = np.array([names[spelling] for spelling in spellings])[codes]
        if "" in names:
            raise self.cell_error(column, np.argmax(codes == names[""]), "needs a name")
        return codes, list(names)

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
    try:
        if path.suffix.lower() in (".parquet", ".pq"):
            with pa.OSFile(str(path)) as file:
                table = pyarrow.parquet.ParquetFile(file).read()
            return _sheet(str(path), table.column_names, table.columns, _row_number)
        return _from_text(path, {fold(name) for name in expected}, encoding)
    except UnicodeError as error:
        raise ValueError(
            f"{path}: not {encoding} text; save it as UTF-8, or pass its encoding, "
            "such as encoding='cp1252' or 'utf-16'"
        ) from error
    except (OSError, LookupError, csv.Error, pa.ArrowException) as error:
        raise ValueError(f"{path}: cannot be read as a table: {error}") from error


def last_word(column: str) -> str:
    """The word that ends the name of a column, often its unit, in lower case."""
    return re.findall(r"^|[A-Z]?[a-z]+|[A-Z]+", column)[-1].lower()


def _tidy(name: str) -> str:
    """A name without the differences that cannot be seen."""
    return " ".join(unicodedata.normalize("NFKC", re.sub("[\0\u200b\ufeff]", "", name)).split())


def _row_number(row: int) -> str:
    return f"row {row + 1}"


def _from_frame(frame: pd.DataFrame) -> Sheet:
    if isinstance(frame.index, pd.DatetimeIndex | pd.TimedeltaIndex) and frame.index.name is None:
        frame = frame.rename_axis("time")
    frame = frame.reset_index([n for n in frame.index.names if n and n not in frame.columns])
    # Arrow refuses a column of mixed Python objects, so those go as text.
    series = [c.astype("string") if c.dtype == object else c for _, c in frame.items()]
    columns = [pa.table([pa.array(cells)], names=[""])[0] for cells in series]
    return _sheet("DataFrame", [str(name) for name in frame.columns], columns, _row_number)


def _from_text(path: Path, expected: set[str], encoding: str) -> Sheet:
    def rows(separator: str) -> Iterator[tuple[int, list[str]]]:
        """Each row that is not empty, with the number of the line that it ends on."""
        with io.TextIOWrapper(pa.input_stream(path), encoding, newline="") as file:
            reader = csv.reader((line.lstrip("\ufeff") for line in file), delimiter=separator)
            yield from ((reader.line_num, row) for row in reader if "".join(row).strip())

    def merit(candidate: tuple[str, int, list[str]]) -> tuple[bool, int]:
        names = [fold(cell) for cell in candidate[2] if cell.strip()]
        return len(names) > 1 and not expected.isdisjoint(names), len(names)

    candidates = [
        (separator, *row)
        for separator in _SEPARATORS
        for row in islice(rows(separator), _HEADER_ROWS)
    ]
    if not candidates:
        raise ValueError(f"{path}: the file is empty")
    separator, header_line, header = max(candidates, key=merit)

    def body() -> Iterator[tuple[int, list[str]]]:
        return (row for row in rows(separator) if row[0] > header_line)

    def locate(row: int) -> str:
        return f"line {next(islice(body(), row, None))[0]}"

    keys = [str(index) for index in range(len(header))]
    try:
        with closing(pa.input_stream(path)) as stream:
            columns = pyarrow.csv.read_csv(
                stream,
                pyarrow.csv.ReadOptions(
                    skip_rows=header_line, column_names=keys, encoding=encoding
                ),
                pyarrow.csv.ParseOptions(delimiter=separator),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(keys, pa.string()),
                    null_values=[""],
                    strings_can_be_null=True,
                ),
            ).columns
    except pa.ArrowInvalid:
        # Arrow refuses harmless ragged rows and a quoted line break at the edge of its block,
        # and names no line.
        columns = _ragged_columns(path, header, body())
    # Dropping the same rows as `rows` does keeps `locate` in step.
    blank = _blank(columns[0])
    if pc.any(blank).as_py():
        filled = pc.invert(reduce(pc.and_, map(_blank, columns[1:]), blank))
        columns = [cells.filter(filled) for cells in columns]
    return _sheet(str(path), header, columns, locate, separator)


def _blank(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.utf8_is_space(cells).fill_null(True)


def _ragged_columns(
    path: Path, header: list[str], body: Iterable[tuple[int, list[str]]]
) -> list[pa.ChunkedArray]:
    """Columns from rows that may differ in their trailing separators, but in nothing else."""
    width = max(index for index, name in enumerate(header) if name.strip()) + 1
    columns: list[list[str | None]] = [[] for _ in range(width)]
    for line, row in body:
        if len(row) < width or "".join(row[width:]).strip():
            raise ValueError(f"{path}: line {line} has {len(row)} cells but the header has {width}")
        for cells, cell in zip(columns, row, strict=False):
            cells.append(cell or None)
    return [pa.chunked_array([cells], pa.string()) for cells in columns]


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

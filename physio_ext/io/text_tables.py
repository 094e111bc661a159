"""A table in a text file: its separator, its header and its cells."""

import csv
import io
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from functools import partial, reduce
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from physio_ext.io.channels import fold

MAX_LINE = 2**20  # Characters.
_SEPARATORS = ",;\t|"
_EMPTY = f"{_SEPARATORS} \r\n"
_HEADER_ROWS = 50  # The header lies within this many rows that are not empty,
_HEADER_LINES = 10_000  # and this many lines.


@contextmanager
def table_errors(path: Path, encoding: str) -> Iterator[None]:
    """Name the file in what the parsers raise."""
    try:
        yield
    except UnicodeError as error:
        raise ValueError(
            f"{path}: not {encoding} text; save it as UTF-8, or pass its encoding, "
            "such as encoding='cp1252' or 'utf-16'"
        ) from error
    except (OSError, LookupError, csv.Error, pa.ArrowException) as error:
        raise ValueError(f"{path}: cannot be read as a table: {error}") from error


class TextTable:
    """The header is the fullest row with an `expected` name, under any of the separators."""

    def __init__(self, path: Path, expected: Iterable[str], encoding: str) -> None:
        self._path, self._encoding = path, encoding
        wanted = {fold(name) for name in expected}

        def merit(candidate: tuple[str, int, list[str]]) -> tuple[bool, int]:
            names = [cell for cell in candidate[2] if cell.strip()]
            return len(names) > 1 and not wanted.isdisjoint(map(fold, names)), len(names)

        top, filled = [], 0
        with closing(self._lines()) as lines:
            for line in islice(lines, _HEADER_LINES):
                top.append(line)
                if (filled := filled + bool(line.strip(_EMPTY))) == _HEADER_ROWS:
                    break
        candidates = [(each, *row) for each in _SEPARATORS for row in _rows(top, each)]
        if not candidates:
            raise ValueError(f"{path}: the file is empty")
        self.separator, self._header_line, self.header = max(candidates, key=merit)
        # Often every row but the header ends in a separator, or the reverse.
        _, first = next(_rows(top[self._header_line :], self.separator), (0, self.header))
        self._named = max(index for index, name in enumerate(self.header) if name.strip()) + 1
        self._cells = max(len(first), self._named)

    def locate(self, row: int) -> str:
        """Where a row of `columns` is."""
        with table_errors(self._path, self._encoding):
            return f"line {next(islice(self._body(), row, None), ['unknown'])[0]}"

    def columns(self) -> list[pa.ChunkedArray]:
        """All cells, without empty rows."""
        try:
            with closing(self._open()) as stream:
                table = pyarrow.csv.read_csv(stream, **self._options(range(self._cells)))
        except pa.ArrowInvalid:
            # Arrow refuses harmless ragged rows and a quoted line break at the edge of its block,
            # and names no line.
            table = self._ragged()
        if not all(
            pc.all(_blank(cells), min_count=0).as_py()
            for cells in table.columns[len(self.header) :]
        ):
            table = self._ragged()  # Which names the line that is too long.
        if any(map(_has_line_break, table.columns)):
            self._check_quotes()
        return _without_empty_rows(table).columns

    def blocks(self, columns: list[int]) -> Iterator[pa.Table]:
        """Some of the columns, a block of rows at a time."""
        with (
            closing(self._open()) as stream,
            closing(pyarrow.csv.open_csv(stream, **self._options(columns))) as reader,
        ):
            for batch in reader:
                if any(map(_has_line_break, (block := pa.table(batch)).columns)):
                    raise ValueError(f"{self._path}: a quotation mark is not closed on its line")
                yield _without_empty_rows(block)

    def _open(self) -> pa.NativeFile:
        return pa.input_stream(self._path, "gzip" if self._path.suffix == ".GZ" else "detect")

    def _options(self, columns: Iterable[int]) -> dict[str, Any]:
        keys = [str(index) for index in range(self._cells)]
        return {
            "read_options": pyarrow.csv.ReadOptions(
                skip_rows=self._header_line, column_names=keys, encoding=self._encoding
            ),
            "parse_options": pyarrow.csv.ParseOptions(delimiter=self.separator),
            "convert_options": pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(keys, pa.string()),
                include_columns=[keys[index] for index in columns],
                null_values=[""],
                strings_can_be_null=True,
            ),
        }

    def _lines(self) -> Generator[str, None, None]:
        with io.TextIOWrapper(self._open(), self._encoding, newline="") as file:
            for line in iter(partial(file.readline, MAX_LINE), ""):
                if len(line) == MAX_LINE:
                    raise csv.Error(f"a line reaches the limit of {MAX_LINE:,} characters")
                yield line.lstrip("\ufeff")

    def _body(self, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
        lines = islice(self._lines(), self._header_line, None)
        for line, row in _rows(lines, self.separator, strict):
            yield self._header_line + line, row

    def _ragged(self) -> pa.Table:
        """Rows that may differ in their trailing separators, but in nothing else."""
        width = self._named

        def checked() -> Iterator[list[str]]:
            for line, row in self._body():
                if len(row) < width or "".join(row[width:]).strip():
                    raise ValueError(
                        f"{self._path}: line {line} has {len(row)} cells but the header has {width}"
                    )
                yield row[:width]

        schema = pa.schema((str(index), pa.string()) for index in range(width))
        rows, blocks = checked(), [schema.empty_table()]
        while block := list(islice(rows, 512)):  # Few enough for the garbage collector to ignore.
            blocks.append(pa.table(list(zip(*block, strict=True)), schema))
        columns = pa.concat_tables(blocks).combine_chunks().columns
        return pa.table([pc.if_else(pc.equal(c, ""), None, c) for c in columns], schema)

    def _check_quotes(self) -> None:
        """A stray quotation mark makes one cell of all the rows up to the next."""
        line = self._header_line
        try:
            for line, _ in self._body(strict=True):  # noqa: B007
                pass
        except csv.Error as error:
            raise ValueError(
                f"{self._path}: a quotation mark after line {line} is not closed properly: {error}"
            ) from error


def _rows(
    lines: Iterable[str], separator: str, strict: bool = False
) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not empty, with the number of the line that it ends on."""
    reader = csv.reader(lines, delimiter=separator, strict=strict)
    return ((reader.line_num, row) for row in reader if "".join(row).strip())


def _has_line_break(cells: pa.ChunkedArray) -> bool:
    for chunk in cells.chunks:
        _, offsets, data = chunk.buffers()
        if data is not None and len(chunk):
            end = np.frombuffer(offsets, np.int32)[chunk.offset + len(chunk)]
            text = np.frombuffer(data, np.uint8, end)
            if text.min(initial=255) <= ord("\r") and np.isin(text[text <= 13], (10, 13)).any():
                return True
    return False


def _blank(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.utf8_is_space(cells).fill_null(True)


def _without_empty_rows(table: pa.Table) -> pa.Table:
    """Dropping the same rows as `_rows` does keeps `locate` in step."""
    blank = map(_blank, table.columns)
    if not pc.any(first := next(blank)).as_py():
        return table
    return table.filter(pc.invert(reduce(pc.and_, blank, first)))

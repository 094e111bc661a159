"""Cells as numbers, however a locale or a spreadsheet spelled them."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from physio_ext.io.sheet import MISSING, Sheet

_TRUTH = {"^(yes|y|true|t)$": "1", "^(no|n|false|f)$": "0"}
_NUMBER = r"^[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?$"
_LARGEST = 1e300  # Sums of smaller numbers stay finite.
_STRINGS = (pa.string(), pa.large_string())
_OTHER_MARK = {".": ",", ",": "."}


def matches(cells: pa.ChunkedArray, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(cells, pattern, ignore_case=True).to_numpy(zero_copy_only=False)


def _grouped(mark: str, tail: str = "") -> str:
    """The pattern of a number with `mark` between its thousands."""
    return rf"^[-+]?[1-9]\d{{0,2}}([{mark}]\d{{3}})+{tail}$"


def is_blank(sheet: Sheet, column: str) -> np.ndarray:
    """Whether each cell is empty, or says that it is, as "NA" does."""
    return pc.is_in(pc.utf8_lower(sheet.text(column)), pa.array(MISSING)).to_numpy()


def is_text(sheet: Sheet, column: str) -> bool:
    """Whether a column has entries, none of which is a number."""
    cells = sheet.columns[column].drop_null()
    with suppress(pa.ArrowException):
        cells[:1].cast(pa.float64())
        return False
    text = pc.utf8_lower(sheet.text(column).unique())
    entries = text.filter(pc.invert(pc.is_in(text, pa.array(MISSING))))
    numeric = pc.match_substring_regex(entries, r"^[-+−]?[\d.,' \x{a0}\x{202f}]+(e[-+]?\d+)?$")
    return len(entries) > 0 and not pc.any(numeric).as_py()


def numbers(
    sheet: Sheet, column: str, decimal: str | None, *, truth_words: bool = False
) -> np.ndarray:
    """A column as float64, NaN where blank. `truth_words` also reads yes and no as 1 and 0."""
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', not {decimal!r}")
    cells, values = sheet.columns[column], None
    if cells.type not in _STRINGS or decimal == "." or (decimal is None and sheet.separator == ","):
        with suppress(pa.ArrowException):
            values = cells.cast(pa.float64()).to_numpy()
    if values is None:
        values = _parse(sheet, column, decimal, truth_words)
    if (infinite := np.abs(values) > _LARGEST).any():
        raise sheet.cell_error(column, infinite.argmax(), "is not finite, or nearly so")
    return values


def _parse(sheet: Sheet, column: str, decimal: str | None, truth_words: bool) -> np.ndarray:
    text = pc.replace_substring(pc.utf8_lower(sheet.text(column)), "−", "-")
    for pattern, digit in _TRUTH.items() if truth_words else ():
        text = pc.replace_substring_regex(text, pattern, digit)
    text = _ungroup(text, r" '\x{2019}\x{a0}\x{202f}")
    if (grouped := matches(text, _grouped(".,", r"([.,]\d+)?"))).any():
        decimal = decimal or _decimal_mark(sheet)
        if decimal is None:
            raise sheet.cell_error(
                column,
                grouped.argmax(),
                "could hold a decimal mark or a thousands separator; pass decimal='.' or ','",
            )
        text = _ungroup(text, _OTHER_MARK[decimal])
    missing = pc.is_in(text, pa.array(MISSING))
    if (bad := ~(missing.to_numpy() | matches(text, _NUMBER))).any():
        expected = "a number, yes/no or true/false" if truth_words else "a number"
        raise sheet.cell_error(column, bad.argmax(), f"is not {expected}")
    text = pc.if_else(missing, "nan", pc.replace_substring(text, ",", "."))
    return text.cast(pa.float64()).to_numpy()


def _ungroup(text: pa.ChunkedArray, marks: str) -> pa.ChunkedArray:
    grouped = matches(text, _grouped(marks, r"([.,]\d+)?"))
    if not grouped.any():
        return text
    return pc.if_else(grouped, pc.replace_substring_regex(text, f"[{marks}]", ""), text)


def _decimal_mark(sheet: Sheet) -> str | None:
    """The mark that the table's unambiguous numbers use, if they agree."""
    seen = set()
    commas = sheet.separator == ";"
    for column, cells in sheet.columns.items():
        if cells.type in _STRINGS:
            text = pa.chunked_array([sheet.text(column).unique()])
            for mark, other in _OTHER_MARK.items():
                fraction = matches(text, rf"^[-+]?[\d{other}]*[{mark}]\d+$")
                if (fraction & ~matches(text, _grouped(mark))).any():
                    seen.add(mark)
                if matches(text, _grouped(mark, rf"[{mark}]\d{{3}}")).any():  # 1,234,567
                    seen.add(other)
                commas |= mark == "," and bool(fraction.any())
    if not seen and not commas:  # Nothing suggests a locale in which 1.234 is a whole number.
        return "."
    return seen.pop() if len(seen) == 1 else None

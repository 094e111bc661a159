"""Things that happened at a time, such as injections, and a user's table of them."""

from collections.abc import Collection, Mapping
from datetime import datetime

import pandas as pd

from physio_ext.io.clinical.clock import as_times, seconds_since
from physio_ext.io.keyed import positions, record_column, row_names
from physio_ext.io.record import Record
from physio_ext.io.sheet import RECORD_COLUMNS, Source, read_sheet
from physio_ext.io.times import TIME_COLUMNS, time_column

_TIME_COLUMNS = ("event_time", "start_time", "start", *TIME_COLUMNS)
_LONGEST = 10 * 365.25 * 86400
_NAME_COLUMNS = ("event", "event_name", "drug", "drug_name", "medication", "label", "name")


class Events:
    """The events of many stays or records.

    Attributes:
        table: One row an event, in order of time: `key` (its stay or record), `time` (a timestamp,
            or seconds from the record's start), `name`, and whatever else the source gives.
        dropped: How many of the source's rows each filter left out, in the order applied.
        labelled: The keys whose events are known, even if there were none; None for all keys.
    """

    def __init__(
        self,
        table: pd.DataFrame,
        dropped: Mapping[str, int] | None = None,
        labelled: Collection[str] | None = None,
    ) -> None:
        self.table = table.sort_values("time", kind="stable", ignore_index=True)
        self.dropped = dict(dropped or {})
        self.labelled = None if labelled is None else frozenset(labelled)
        self._rows = self.table.groupby("key").indices

    def on_clock(self, key: str, start: datetime | None = None) -> pd.DataFrame | None:
        """The events of one stay or record, with times in seconds from the record's `start`.

        Events before the record have negative times. An empty table means that nothing happened;
        None means that it is unknown, and must not be taken for a negative label.
        """
        key = str(key)
        if self.labelled is not None and key not in self.labelled:
            return None
        rows = self.table.iloc[self._rows.get(key, [])].drop(columns="key").reset_index(drop=True)
        for column in rows.select_dtypes(["datetime", "datetimetz"]):
            if start is None:
                raise ValueError(
                    f"{key!r}: the events have dates, so they need the date and time at which "
                    "the record starts; without one, give their times as elapsed time"
                )
            rows[column] = seconds_since(start, as_times(rows[column]), key)
        return rows

    def __repr__(self) -> str:
        return f"Events({len(self.table)} events, {sum(self.dropped.values())} rows dropped)"


def read_events(
    path: Source,
    *,
    records: Mapping[str, Record] | None = None,
    record: str | None = None,
    time: str | None = None,
    name: str | None = None,
    time_unit: str | None = None,
    time_format: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8",
) -> Events:
    """Read a table with one row an event: its record, its time and, optionally, its name.

    A record without rows had no events. A row that repeats another's record, time and name is
    dropped and counted.

    Args:
        records: The records that the table covers. Others are then unlabelled, and a table that
            names none of them is an error, not a cohort in which nothing happened.
        record, time, name: Column names, where they are not the usual ones.
        time_unit, time_format, decimal, encoding: As for `read_table`.
    """
    expected = [record] if record else RECORD_COLUMNS
    sheet = read_sheet(path, [*expected, *([time] if time else _TIME_COLUMNS)], encoding)
    record = record_column(sheet, records, record)
    sheet, time, times = time_column(sheet, time, _TIME_COLUMNS, time_unit, time_format, decimal)
    if times.values.dtype.kind == "f" and (far := abs(times.values) > _LONGEST).any():
        problem = "is over ten years from the record's start; pass time_unit or time_format='unix'"
        raise sheet.cell_error(time, far.argmax(), problem)
    name = sheet.find(name, _NAME_COLUMNS)
    table = pd.DataFrame(
        {
            "key": row_names(sheet, record),
            "time": pd.to_datetime(times.values, utc=True) if times.zoned else times.values,
            "name": row_names(sheet, name).str.casefold() if name else "event",
        }
    )
    dropped = {}
    if records is not None:
        keys, names = list(table["key"].unique()), list(records)
        rows = zip(keys, positions(keys, names), strict=True)
        table["key"] = table["key"].map({key: names[row] for key, row in rows if row >= 0})
        known = table["key"].notna()
        if not known.any():
            problem = f"is none of the records, such as {list(records)[:3]}, nor is any other row's"
            raise sheet.cell_error(record, 0, problem)
        dropped["not among the records"] = int((~known).sum())
        table = table[known]
    dropped["repeated"] = int(table.duplicated().sum())
    return Events(table.drop_duplicates(), dropped, records)

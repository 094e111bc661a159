"""Counting what is left out of a cohort, and why."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from physio_ext.cohorts.clinical import Joined
from physio_ext.cohorts.durations import counted

Row = tuple[str, str, int, int]  # A filter, its unit, and how many it removed and left.


class Attrition:
    def __init__(self, n_recordings: int, joined: Joined) -> None:
        self._n_records = n_recordings + len(joined.without_recording)
        self._aside = dict.fromkeys(joined.without_recording, ("no recording", ""))
        self._unread = set(self._aside)
        self._emptied: dict[str, tuple[str, str]] = {}
        self._events = joined.dropped_events
        self._windows: Counter[str] = Counter()
        self._n_kept = 0

    def set_aside(self, record: str, reason: str, detail: str = "") -> None:
        self._aside[record] = reason, detail
        if not detail:
            self._unread.add(record)

    def count_windows(self, entries: Mapping[str, Mapping[str, Any]]) -> list[str]:
        """Add up the records' filters, and name the records that have a window left."""
        for record, entry in entries.items():
            self._windows.update(entry["dropped"])
            self._n_kept += entry["windows"][1]
            if not entry["windows"][1]:
                reasons = [reason for reason, count in entry["dropped"].items() if count]
                if reasons:
                    self._emptied[record] = reasons[-1], ""
                else:
                    self.set_aside(record, "no prediction time", "too short, or without an event")
        return [record for record, entry in entries.items() if entry["windows"][1]]

    def excluded(self) -> list[tuple[str, str, str]]:
        return sorted((record, *why) for record, why in (self._aside | self._emptied).items())

    def rows(self) -> list[Row]:
        events = {reason: count for reason, count in self._events.items() if reason != "kept"}
        # In the order of the work, whichever record a worker happened to finish first.
        records = sorted(self._aside, key=lambda r: (r not in self._unread, self._aside[r][0]))
        aside = Counter(self._aside[record][0] for record in records)
        aside["no window left"] = len(self._emptied)
        return [
            *(_steps("events", sum(self._events.values()), events) if events else ()),
            *_steps("records", self._n_records, aside),
            *_steps("windows", self._n_kept + self._windows.total(), self._windows),
        ]

    def why_empty(self) -> str:
        unit = "windows" if self._windows.total() else "records"
        *earlier, (reason, _, removed, _) = [r for r in self.rows() if r[1] == unit and r[2]]
        others = "".join(f"; before it, {row[0]!r} removed {row[2]:,}" for row in earlier[::-1])
        example = next((why[1] for _, why in sorted(self._aside.items()) if why[0] == reason), "")
        return (
            f"the cohort is empty: the filter {reason!r} removed the last {counted(removed, unit)}"
            f"{f' ({example})' if example else ''}{others}"
        )


def _steps(unit: str, total: int, removed: Mapping[str, int]) -> list[Row]:
    rows = [(f"all {unit}", unit, 0, total)]
    for reason, count in removed.items():
        if count:
            rows.append((reason, unit, count, rows[-1][3] - count))
    return rows

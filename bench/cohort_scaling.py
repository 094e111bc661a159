"""Time and memory of builds at one and ten times the size, and the loader's rate. For Linux."""

import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from torch.utils.data import DataLoader

import harness
import physio_ext as px
from physio_ext.cohorts import simulate_recordings

BATCH = 256


def resident_mb(process: int) -> float:
    """Of a process and all that it started."""
    with suppress(OSError, IndexError):
        root = Path(f"/proc/{process}")
        own = int((root / "status").read_text().split("VmRSS:")[1].split()[0]) * 1024 / 1e6
        children = " ".join(file.read_text() for file in root.glob("task/*/children"))
        return own + sum(resident_mb(int(child)) for child in children.split())
    return 0


def build(title: str, out: Path, *arguments: object) -> dict[str, Any]:
    """In a new process, so that imports and the workers' start are counted."""
    program = "from physio_ext.cli import app; app()"
    command = [sys.executable, "-P", "-c", program, "cohort", *map(str, (*arguments, "--out", out))]
    start, peak = time.perf_counter(), 0.0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, resident_mb(process.pid))
            time.sleep(0.02)
    seconds = time.perf_counter() - start
    windows = f"{len(px.Cohort(out)):,}"
    return {"Source": title, "Windows": windows, "s": f"{seconds:.1f}", "Peak MB": f"{peak:,.0f}"}


def many_cases(folder: Path, count: int) -> dict[str, Any]:
    """The same few cases under many names."""
    cases = sorted(simulate_recordings(folder / "few", 4, 60).source.iterdir())
    (folder / "many").mkdir()
    for number in range(count):
        (folder / "many" / f"{number}.vital").hardlink_to(cases[number % len(cases)])
    return build(f"{count} .vital cases of 1 h", folder / "out", "hypotension", folder / "many")


def one_record(folder: Path, minutes: int) -> dict[str, Any]:
    source = simulate_recordings(folder / "source", 1, minutes, format="mimic3").source
    segments = len(list(source.rglob("*.dat"))) - 1
    title = f"One MIMIC-III record of {minutes / 60:g} h, in {segments} segments"
    return build(title, folder / "out", "hypotension", source)


def short_stays(folder: Path, count: int) -> dict[str, Any]:
    rng, names = np.random.default_rng(0), np.arange(count)
    rows = {"record": names.repeat(48), "time": np.tile(np.arange(48) * 3600, count)}
    vitals, outcomes = folder / "vitals.csv", folder / "outcomes.csv"
    pd.DataFrame(rows | {"map": rng.integers(60, 100, 48 * count)}).to_csv(vitals, index=False)
    pd.DataFrame({"record": names, "died": names % 2}).to_csv(outcomes, index=False)
    options = "--outcomes", outcomes, "--step", "1h", "--window", "48h"
    title = f"One table of {count:,} stays of 48 rows"
    return build(title, folder / "out", "mortality", vitals, *options)


def loader_rows(cohort: px.Cohort) -> list[dict[str, Any]]:
    def batches() -> None:
        order = np.random.default_rng(0).permutation(len(cohort))
        for start in range(0, len(order), BATCH):
            cohort.batch(order[start : start + BATCH])

    def epoch(loader: DataLoader) -> None:
        for _ in loader:
            pass

    loader = partial(DataLoader, cohort, BATCH, shuffle=True)
    calls: dict[str, Callable[[], None]] = {
        "`Cohort.batch`": batches,
        "`DataLoader`": partial(epoch, loader()),
        "`DataLoader`, 2 workers": partial(epoch, loader(num_workers=2, persistent_workers=True)),
    }
    return [
        {
            "Loader": name,
            "Windows a second": f"{len(cohort) / median(harness.timings(call)):,.0f}",
        }
        for name, call in calls.items()
    ]


if __name__ == "__main__":
    rows = []
    for make, size in (many_cases, 30), (one_record, 432), (short_stays, 2000):
        for times in 1, 10:
            with TemporaryDirectory() as folder:
                rows.append(make(Path(folder), size * times))
                if make is many_cases and times == 10:
                    harness.record("cohort_loader", loader_rows(px.Cohort(Path(folder, "out"))))
    harness.record("cohort_scaling", rows)

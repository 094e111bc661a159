"""Building a cohort, against one script that makes the same windows and labels.

The scripts use this library's masks and causal resampling, or their windows would differ.
They keep no checksums, attrition or baseline features, and cannot resume.
"""

import os
import shutil
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import vitaldb
import wfdb
from numpy.lib.stride_tricks import sliding_window_view

import harness
import physio_ext as px

PRESSURES = ["map", "sbp", "dbp"]
_FOLDER = TemporaryDirectory()
OUT = Path(_FOLDER.name, "out")
Windows = Iterator[tuple[np.ndarray, np.ndarray]]  # Each record's inputs and labels.


def vital_by_px(path: Path) -> px.Record:
    return px.read(path, channels=["ecg", "ppg", *PRESSURES])


def vital_by_vitaldb(path: Path) -> px.Record:
    waves = ["SNUADC/ECG_II", "SNUADC/PLETH"]
    numerics = [f"Solar8000/ART_{kind}BP" for kind in "MSD"]
    file = vitaldb.VitalFile(str(path), waves + numerics)
    signals = [px.Signal(file.get_track_samples(n, 1 / 500), None, 500, "", n) for n in waves]
    for name in numerics:
        times, values = np.array([(each["dt"], each["val"]) for each in file.trks[name].recs]).T
        signals.append(px.Signal(values, times - file.dtstart, source_name=name))
    return px.Record(path.stem, signals)


def _paired(waves: list[px.Signal], numerics: list[px.Signal], shift: float) -> px.Record:
    moved = [px.Signal(s.values, s.times + shift, source_name=s.source_name) for s in numerics]
    return px.Record("pair", waves + moved)


def mimic_by_px(path: Path) -> px.Record:
    waves = px.read(path, channels=["ecg", "ppg"])
    numerics = px.read(path.with_stem(f"{path.stem}n"), channels=PRESSURES)
    shift = (numerics.start - waves.start).total_seconds()
    return _paired(list(waves.values()), list(numerics.values()), shift)


def mimic_by_wfdb(path: Path) -> px.Record:
    def read(name: str, channels: list[str], rate: float) -> tuple[list[px.Signal], Any]:
        header = path.with_name(name)
        record = wfdb.read_record(header, layout="expanded", channel_names=channels, resolution=32)
        arrays = zip(channels, record.signals.values, strict=True)
        signals = [px.Signal(values, None, rate, "", channel) for channel, values in arrays]
        return signals, wfdb.read_header(header).base_datetime

    waves, start = read(path.stem, ["II", "PLETH"], 125)
    numerics, other = read(f"{path.stem}n", ["ABP Mean", "ABP Sys", "ABP Dias"], 1)
    return _paired(waves, numerics, (other - start).total_seconds())


def wave_windows(read: Callable[[Path], px.Record], paths: list[Path]) -> Windows:
    for path in paths:
        record = px.io.mask_arterial(read(path))
        valid = ~np.isnan(record["map"].values)
        times, pressure = record["map"].times[valid], record["map"].values[valid]
        edges = np.diff(pressure <= 65, prepend=False, append=False).nonzero()[0]
        starts, stops = times[edges[::2]], times[edges[1::2] - 1]
        onsets = starts[stops - starts >= 60]
        ecg, ppg = (record[name].resample(100).values for name in ("ecg", "ppg"))
        windows, labels = [], []
        for time in range(60, int(times[-1]) - 359, 60):
            now, last = times.searchsorted(time, "right") - 1, times.searchsorted(time + 360)
            if now < 0 or time - times[now] > 6.6 or pressure[now] <= 65:
                continue
            if np.diff(times[now : last + 1]).max() > 10:
                continue
            part = slice(100 * time - 1999, 100 * time + 1)
            window = np.stack([ecg[part], ppg[part]])
            if np.isnan(window).sum(1).max() > 400:
                continue
            low, high = np.nanmin(window, 1), np.nanmax(window, 1)
            if low[0] >= -2 and high[0] <= 4.5 and low[1] > 0 and (low < high).all():
                windows.append(window)
                labels.append(((time < onsets) & (onsets <= time + 300)).any())
        yield np.array(windows), np.array(labels)


def minute_windows(path: Path) -> Windows:
    for _, record in sorted(px.read_table(path, channels=PRESSURES).items()):
        labelling = px.io.mask_arterial(record)["map"].resample(1 / 60).values
        seen = px.io.mask_arterial(px.Record("", [record["map"]]))["map"].resample(1 / 60).values
        past = sliding_window_view(seen.astype(np.float32), 30)[:-6]
        future = sliding_window_view(labelling[29:], 7)
        kept = (future[:, 0] > 65) & ~np.isnan(future).any(1) & (np.isnan(past).sum(1) <= 6)
        low = future[kept, 1:] <= 65
        yield past[kept, None], np.asarray((low[:, 1:] & low[:, :-1]).any(1))


def saved(windows: Callable[[], Windows]) -> int:
    OUT.mkdir()
    for number, (inputs, labels) in enumerate(windows()):
        np.savez(OUT / f"{number}.npz", inputs, labels)
    return number + 1


def case(source: Path, name: str, windows: Callable[[], Windows], **options: Any) -> harness.Case:
    def afresh(call: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
        shutil.rmtree(OUT, ignore_errors=True)
        return call(*arguments, **named)

    def arrays(who: str, result: Any) -> list[np.ndarray]:
        if who == harness.OURS:
            (signals, _), labels = result.batch(slice(None))
            return [np.stack(list(signals.values()), 1), labels]
        files = [np.load(OUT / f"{number}.npz") for number in range(result)]
        return [np.concatenate([file[key] for file in files]) for key in ("arr_0", "arr_1")]

    ours = partial(afresh, px.cohorts.build, "hypotension", source, OUT, **options)
    contenders = {harness.OURS: ours, name: partial(afresh, saved, windows)}
    return harness.Case(contenders, tolerance=1e-5, compared=arrays)


@cache
def simulated(format: str, n_patients: int, minutes: int) -> px.cohorts.Simulation:
    folder = Path(_FOLDER.name, f"{format}-{n_patients}")
    return px.cohorts.simulate_recordings(folder, n_patients, minutes, format=format)


def wave_case(read: Callable[[Path], px.Record], *simulation: Any) -> harness.Case:
    source = simulated(*simulation).source
    paths = [path for path in px.io.find_records(source) if not path.stem.endswith("n")]
    reader = read.__name__.partition("_by_")[2].replace("px", "px.read")
    return case(source, f"script on {reader}", partial(wave_windows, read, paths))


def challenge2009() -> harness.Case:
    path = Path(os.environ["PHYSIO_EXT_DATA"], "challenge2009", "vitals.csv.gz")
    return case(path, "script on px.read_table", partial(minute_windows, path), channels="map")


if __name__ == "__main__":
    cases: dict[str, Callable[[], harness.Case]] = {}
    for title, readers, simulation in [
        ("6 .vital cases of 3 h", (vital_by_vitaldb, vital_by_px), ("vitaldb", 5, 180)),
        ("8 MIMIC-III records of 8 h", (mimic_by_wfdb, mimic_by_px), ("mimic3", 8, 480)),
        ("1 .vital case of 30 min", (vital_by_px,), ("vitaldb", 1, 30)),
    ]:
        for read in readers:
            whose = "our" if read.__name__.endswith("px") else "its own"
            cases[f"{title}, {whose} reader"] = partial(wave_case, read, *simulation)
    cases["Challenge 2009 (real), minute MAP"] = challenge2009
    harness.main("cohort", cases)

"""px.read against wfdb and vitaldb alone, on simulated files; the aim is at most 1.2× the time."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import vitaldb
import wfdb

import harness
import physio_ext as px
from physio_ext.cohorts.simulator.vital_writer import data, track, write_vital
from physio_ext.cohorts.simulator.wfdb_writer import write_master, write_wfdb
from physio_ext.io import wfdb_headers
from pressure_wave import simulated_pressure

CHANNELS = ["II", "PLETH", "ABP"]
WAVES = ["SNUADC/ECG_II", "SNUADC/PLETH", "SNUADC/ART", "SNUADC/ECG_V5"]
NUMERICS = ["Solar8000/ART_MBP", *(f"Solar8000/N{number}" for number in range(78))]
_FOLDER = TemporaryDirectory()


@cache
def segmented(segments: int, seconds: int) -> Path:
    """Every tenth segment is a gap."""
    folder = Path(_FOLDER.name, f"{segments}x{seconds}")
    folder.mkdir()
    counts = dict.fromkeys(CHANNELS, 10 * simulated_pressure(seconds))
    names = ["~" if number % 10 == 9 else f"part_{number}" for number in range(segments)]
    for name in set(names) - {"~"}:
        write_wfdb(folder / name, counts)
    return write_master(folder / "whole", CHANNELS, [(name, 125 * seconds) for name in names])


def flac(seconds: int) -> Path:
    values = np.tile(simulated_pressure(seconds, 250)[:, None], 3)
    wfdb.wrsamp("flac", 250, ["mmHg"] * 3, CHANNELS, values, fmt=["516"] * 3, adc_gain=[16] * 3,
                baseline=[0] * 3, write_dir=_FOLDER.name)  # fmt: skip
    return Path(_FOLDER.name, "flac.hea")


@cache
def surgery(packed: bool) -> Path:
    """Three hours of four waves and 79 numerics: as a recorder writes them, or packed."""
    path = Path(_FOLDER.name, f"packed-{packed}.vital")
    if packed:
        vitaldb.VitalFile(str(surgery(False))).to_vital(str(path), compresslevel=1)
        return path
    counts = (simulated_pressure(3 * 3600, 500) + 500).reshape(-1, 500)
    packets = [track(1 + i, name, 500, "u2", 1, -500) for i, name in enumerate(WAVES)]
    packets += [track(10 + i, name) for i, name in enumerate(NUMERICS)]
    for second, samples in enumerate(counts):
        packets += [data(1 + i, second, samples + 7 * i, "u2") for i in range(len(WAVES))]
        if second % 2 == 0:
            packets += [data(10 + i, second, samples[i]) for i in range(len(NUMERICS))]
    return write_vital(path, packets)


def wfdb_case(
    make: Callable[[], Path], channels: list[str], start: int = 0, stop: int | None = None,
    again: bool = False,
) -> harness.Case:  # fmt: skip
    path = make()
    rate = int(wfdb.read_header(path).fs)

    def ours() -> list[np.ndarray]:
        if not again:
            wfdb_headers.remembered.cache_clear()
        record = px.read(path, channels=channels, start=start, stop=stop)
        return [record[name].values for name in channels]

    def bare() -> Any:
        frames = {"start": start * rate, "stop": stop and stop * rate}
        options = {"layout": "expanded", "channel_names": channels, "resolution": 32}
        return wfdb.read_record(path, **frames, **options).signals.values

    return harness.Case({harness.OURS: ours, "wfdb": bare}, tolerance=1e-6)


def vital_case(packed: bool, names: list[str]) -> harness.Case:
    path = surgery(packed)

    def ours() -> list[np.ndarray]:
        record = px.read(path, channels=names)
        return [record[name].values for name in names]

    def bare() -> list[np.ndarray]:
        file = vitaldb.VitalFile(str(path), names)
        return [file.get_track_samples(name, 1 / 500 if name in WAVES else 2) for name in names]

    def readings(_: str, arrays: list[np.ndarray]) -> list[np.ndarray]:
        # vitaldb's last bin swallows a numeric's last reading but one.
        return [array[~np.isnan(array)][: 5000 if len(array) < 6000 else None] for array in arrays]

    return harness.Case({harness.OURS: ours, "vitaldb": bare}, tolerance=1e-6, compared=readings)


if __name__ == "__main__":
    days, pieces = partial(segmented, 432, 600), partial(segmented, 5000, 10)
    cases: dict[str, Callable[[], harness.Case]] = {
        "WFDB, 3 days, 432 segments, 3 channels": partial(wfdb_case, days, CHANNELS),
        "WFDB, 3 days, 1 of 3 channels": partial(wfdb_case, days, ["ABP"]),
        "WFDB, 5,000 segments of 10 s": partial(wfdb_case, pieces, CHANNELS),
        "WFDB, 20 s of them, first read": partial(wfdb_case, pieces, CHANNELS, 1005, 1025),
        "WFDB, 20 s of them, later reads": partial(wfdb_case, pieces, CHANNELS, 1005, 1025, True),
        "WFDB, FLAC, 5 minutes": partial(wfdb_case, partial(flac, 300), CHANNELS),
        "WFDB, FLAC, 1 hour": partial(wfdb_case, partial(flac, 3600), CHANNELS),
    }
    for kind, packed in ("unpacked", False), ("packed", True):
        for part, names in [
            ("83 tracks", WAVES + NUMERICS),
            ("2 waves and MAP", [*WAVES[:2], NUMERICS[0]]),
            ("MAP alone", NUMERICS[:1]),
        ]:
            cases[f".vital, 3 hours, {kind}, {part}"] = partial(vital_case, packed, names)
    harness.main("read", cases)

"""Truncated and mutated files give an answer, or an error that names the file."""

import gzip
import io
import re
import warnings

import numpy as np
import pandas as pd
import pytest
import wfdb

import physio_ext as px
from physio_ext.cohorts.simulator.vital_writer import data, track, write_vital
from physio_ext.cohorts.simulator.wfdb_writer import write_master, write_wfdb
from physio_ext.io.inspection import inspect_path
from physio_ext.io.selection import Selection

COUNTS = (900 + 200 * np.sin(np.arange(500) / 16)).astype(int)
WIDE = "record,time,hr,map\n" + "".join(f"7,2024-03-14 10:0{i}:00,8{i}.5,7{i}\n" for i in range(6))
LONG = "patient;time;channel;value\n" + "".join(f"p;14.03.2024 9:0{i};HR;8,{i}\n" for i in range(6))
WORDS = [b"0", b"-1", b"9" * 12, b"9" * 400, b"1e308", b"1e-300", b"nan", b"", b'"', b"~", b"\xff"]


def single(folder):
    return write_wfdb(folder / "a", {"ABP": COUNTS, "II": COUNTS[::2]}, clock="10:00:00 01/02/2896")


def segments(folder):
    for name in "a_1", "a_2":
        write_wfdb(folder / name, {"ABP": COUNTS})
    return write_master(folder / "a", ["ABP", "II"], [("a_1", 500), ("~", 50), ("a_2", 500)])


def numerics(folder):
    (folder / "an.csv").write_text("time,HR [bpm],ABPm [mmHg]\n0,60,\n999,61,80\n")
    return write_wfdb(folder / "a", {"ABP": COUNTS}, rate="62.5/999.5")


def encoded(form):
    def write(folder):
        wfdb.wrsamp("a", 125, ["mmHg"], ["ABP"], COUNTS[:, None] / 10, fmt=[form], adc_gain=[10],
                    baseline=[0], write_dir=str(folder))  # fmt: skip
        return folder / "a.hea"

    return write


def vital(folder):
    packets = [track(1, "SNUADC/ART", 20, "u2", 0.1), track(2, "Solar8000/ART_MBP")]
    packets += [data(1, [0, 1], COUNTS[:40].reshape(2, 20), "u2"), data(2, [0, 2], [80, 81])]
    return write_vital(folder / "a.vital", packets, start=0)


def table(name, content):
    def write(folder):
        (folder / name).write_bytes(content)
        return folder / name

    return write


SOURCES = {
    "WFDB": single,
    "segments": segments,
    "numerics": numerics,
    "212": encoded("212"),
    "FLAC": encoded("516"),
    "vital": vital,
    "wide": table("a.csv", WIDE.encode()),
    "long": table("a.csv.gz", gzip.compress(LONG.encode(), mtime=0)),
    "Parquet": table(
        "a.parquet", pd.read_csv(io.StringIO(WIDE), parse_dates=["time"]).to_parquet()
    ),
}


def damaged(content, rng):
    if content.startswith(b"\x1f\x8b") and rng.random() < 0.8:  # Get past the checksum.
        return gzip.compress(damaged(gzip.decompress(content), rng), mtime=0)
    at, kind = rng.integers(len(content)), rng.integers(6)
    if kind == 0:
        return content[:at]
    if kind == 1:
        return content[:at] + content[rng.integers(len(content)) :]
    if kind > 2 and content.isascii():
        numbers = list(re.finditer(rb"\d+", content))
        start, end = numbers[rng.integers(len(numbers))].span()
        return content[:start] + WORDS[rng.integers(len(WORDS))] + content[end:]
    patch = rng.bytes(rng.choice([1, 1, 4]))
    return content[:at] + patch + content[at + len(patch) :]


def trials(source, folder, count, seed=0):
    """The path to read, each time with one of its files damaged."""
    path, rng = SOURCES[source](folder), np.random.default_rng(seed)
    files = sorted(folder.iterdir())
    for _ in range(count):
        file = files[rng.integers(len(files))]
        sound = file.read_bytes()
        file.write_bytes(damaged(sound, rng))
        yield path
        file.write_bytes(sound)


def check(path):
    for read in px.read, lambda path: inspect_path(path, Selection(start=1)):
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            warnings.simplefilter("ignore", UserWarning)
            try:
                found = read(path)
            except (ValueError, OSError) as error:
                found = error
        if isinstance(found, Exception):
            assert str(found).startswith(str(path))
        elif isinstance(found, px.Record):
            assert found.duration <= 367 * 86400
            assert not any(np.isinf(signal.values).any() for signal in found.values())


@pytest.mark.parametrize("source", SOURCES)
def test_damage_gives_an_answer_or_names_the_file(source, tmp_path):
    for path in trials(source, tmp_path, 40):
        check(path)


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ("b 1 0.000001 500\na_1.dat 16", "its times span .* days"),
        ("b/2 2 125 500000000\nlayout 0\n~ 500000000", "over 99% of them in gaps"),
        ("b 1 125 500\na_1.dat 16:900000000", "skew that is longer than the record"),
        ("b 1 125 500\na_1.dat 16 1e-300", "damaged or misdescribed"),
    ],
)
def test_an_absurd_header_is_refused(tmp_path, header, message):
    segments(tmp_path)
    (tmp_path / "b.hea").write_text(header)
    with pytest.raises(ValueError, match=message):
        px.read(tmp_path / "b.hea")

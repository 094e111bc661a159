import re
import subprocess
import sys

import numpy as np
import pytest
from typer.testing import CliRunner

from physio_ext.cli import app
from physio_ext.cohorts.simulator.wfdb_writer import write_wfdb
from pressure_wave import simulated_pressure


def inspect(*arguments):
    return CliRunner().invoke(app, ["inspect", *map(str, arguments)], catch_exceptions=False)


def row(done, channel):
    assert (done.exit_code, done.stderr) == (0, "")
    rows = [re.split(r"\s{2,}", line) for line in done.stdout.splitlines()]
    return next(cells[1:] for cells in rows if cells[0] == channel)


@pytest.fixture
def bed(tmp_path):
    counts = np.r_[10 * simulated_pressure(75), np.full(1250, -32768), np.zeros(25 * 125)]
    return write_wfdb(tmp_path / "bed", {"ART": counts, "[b]$\\x$\x1b": counts})


def test_a_record_shows_its_rates_gaps_and_quality(bed, tmp_path):
    done = inspect(bed, "--plot", tmp_path / "bed.png")
    assert done.stdout.startswith("Record bed, 110 s\n")
    assert row(done, "abp")[:7] == ["ART", "mmHg", "125 Hz", "13,750", "9.1%", "1", "10 s"]
    assert row(done, "abp")[-1].startswith("25.0% dead")
    assert row(done, "[b]$\\x$?")[1] == "mmHg"
    assert (tmp_path / "bed.png").read_bytes().startswith(b"\x89PNG")
    assert row(inspect(bed, "--start", "10s", "--stop", "1min"), "abp")[3] == "6,250"


def test_a_folder_sums_records_and_tables_and_names_what_it_left_out(bed, tmp_path):
    (tmp_path / "ward.csv").write_text("id,time,HR\n007,0,60\n007,60,0\n8,0,70\n8,60,71\n")
    (tmp_path / "cut.vital").touch()
    done = inspect(tmp_path)
    assert "Records: bed, 007, 8" in done.stdout
    assert row(done, "hr")[:6] == ["HR", "/min", "2", "every 60 s", "4", "25.0%"]
    assert "cut.vital: the file is empty" in done.stdout
    assert inspect(tmp_path, "--record", "007").stdout.startswith("Record 007, 2.0 min")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent", "absent: no such file"),
        ("bed --record other", "no record named 'other'"),
        ("bed --channels ecg", "no channel 'ecg'"),
        ("bed --start 1h", "the record ends at 110 s"),
        ("bed --plot bed.hea", "must end in .png"),
        ("dates.csv", "pass --time-format"),
    ],
)
def test_errors_take_one_line(bed, monkeypatch, arguments, message):
    monkeypatch.chdir(bed.parent)
    bed.with_name("dates.csv").write_text("time,hr\n01/02/2024 08:00,60\n")
    done = inspect(*arguments.split())
    assert (done.exit_code, done.stderr.count("\n")) == (1, 1)
    assert message in done.stderr


def test_libraries_load_only_when_needed():
    code = (
        "import sys, physio_ext.cli; assert 'pandas' not in sys.modules;"
        "import physio_ext.io.inspection;"
        "assert not {'wfdb', 'vitaldb', 'matplotlib', 'torch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-P", "-c", code], check=True)


@pytest.mark.parametrize(
    ("folder", "summary"),
    [
        ("challenge2009", "57 records"),
        ("challenge2012", "3,937 records"),
        ("challenge2015", "99 records"),
        ("mimic3-waveforms", "6 records"),
        ("mimic4-waveforms", "subject 16955095"),
        ("vital-recorder", "2 records"),
        ("vitaldb", "Record 1c"),
        ("wfdb-formats", "9 records"),
    ],
)
def test_every_real_recording_is_read(real_data, folder, summary):
    done = inspect(real_data / folder)
    assert summary in done.stdout.splitlines()[0]
    assert not re.search(r"Left out .*(\.hea|\.vital|vitals\.csv\.gz):", done.stdout)

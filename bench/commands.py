"""Every command, each in a new process, on simulated recordings of two sizes."""

import subprocess
import sys
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import harness
from physio_ext.cohorts import simulate_recordings

PATIENTS, MINUTES = 30, (100, 1000)
COMMANDS = {
    "inspect": "inspect {site}/vitals.csv",
    "cohort": "cohort hypotension {site}/vitals.csv --channels hr,map --out cohort",
    "train, 2 epochs": "train cohort --model resnet-nl --epochs 2 --out run --quiet",
    "predict": "predict run {site}/vitals.csv --out scores.csv",
    "evaluate": "evaluate run cohort --out evaluation",
    "recalibrate": "recalibrate run cohort --out recalibrated",
}


def python(program: str, *arguments: str, folder: Path) -> str:
    command = [sys.executable, "-P", "-c", program, *arguments]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout


def seconds(arguments: str, folder: Path) -> float:
    program = "from physio_ext.cli import app; app()"
    return harness.CPU.seconds(partial(python, program, *arguments.split(), folder=folder))


def column(minutes: int, folder: Path) -> list[float]:
    site = simulate_recordings(folder / "site", PATIENTS, minutes, format="table").folder
    return [seconds(command.format(site=site), folder) for command in COMMANDS.values()]


def import_seconds(before: str, timed: str, folder: Path) -> float:
    program = f"import time; {before}; t = time.time(); {timed}; print(time.time() - t)"
    return median(float(python(program, folder=folder)) for _ in range(3))


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        root = Path(scratch)
        alone = {
            "`--help`": median(seconds("--help", root) for _ in range(5)),
            "Importing torch": import_seconds("pass", "import torch", root),
            "Then `px.ops`": import_seconds("import torch", "import physio_ext.ops", root),
            "`doctor`": seconds("doctor", root),
            "`demo`": seconds("demo", root),
        }
        small, large = (column(minutes, root / str(minutes)) for minutes in MINUTES)
    rows = [(name, f"{value:.2f}", "") for name, value in alone.items()]
    rows += [
        (f"`{n}`", f"{a:.2f}", f"{b:.2f}") for n, a, b in zip(COMMANDS, small, large, strict=True)
    ]
    titles = "Command", "Seconds", "At ten times the size"
    harness.record("commands", [dict(zip(titles, row, strict=True)) for row in rows])

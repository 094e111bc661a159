import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from physio_ext.cli import app
from physio_ext.cohorts import simulate_map

STUDY = (
    "study svar-cnn vitals.csv --outcomes outcomes.csv --outcome-column died --out run "
    "--first 1h --min-valid 30min --window 40min --folds 2 --modes 3 --inits 2 --subsets 2 "
    "--em-iterations 3 --em-tol 0 --epochs 2 --patience 0"
)


@pytest.fixture(autouse=True)
def tables(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cohort = simulate_map(80, 60, mortality=0.3)
    vitals = {"record": np.arange(80).repeat(60), "time": np.tile(np.arange(60) * 60, 80)}
    pd.DataFrame(vitals | {"MAP": np.ravel(cohort.series)}).to_csv("vitals.csv", index=False)
    outcomes = {"record": np.arange(1, 81), "died": cohort.outcomes, "who": np.arange(80) // 2}
    scores = {"[b]saps": np.where(np.arange(80) < 4, -1, np.arange(80))}
    pd.DataFrame(outcomes | scores).to_csv("outcomes.csv", index=False)


def invoke(command):
    return CliRunner().invoke(app, command, catch_exceptions=False)


def test_the_doctor_passes():
    done = invoke("doctor")
    assert done.exit_code == 0
    assert "Every kernel agrees with its reference." in done.stdout


def test_the_demo_learns_and_labels_every_output_as_simulated(tmp_path):
    done = invoke("demo")
    assert (done.exit_code, done.stderr) == (0, "")
    assert "simulated patients" in done.stdout
    assert "SVAR dynamics + CNN" in done.stdout
    folder = tmp_path / "physio-ext-demo"
    metrics = json.loads((folder / "metrics.json").read_text())
    assert metrics["simulated"]
    assert len(metrics["auroc"]) == 5
    assert metrics["auroc"]["svar_cnn"]["ci_low"] > 0.65
    assert (folder / "figure1.png").read_bytes().startswith(b"\x89PNG")
    assert "These patients are simulated" in (folder / "report.html").read_text()
    for name in ("table1.csv", "table2.csv", "predictions.csv"):
        assert set(pd.read_csv(folder / name)["data"]) == {"simulated"}


def test_the_study_runs_from_tables(tmp_path):
    done = invoke(f"{STUDY} --acuity-column [b]saps --patient-column who --plausible map=30:190")
    assert (done.exit_code, done.stderr) == (0, "")
    assert done.stdout.count("[b]saps") == 2
    metrics = json.loads((tmp_path / "run" / "metrics.json").read_text())
    assert (metrics["n_series"], metrics["n_patients"], metrics["n_acuity_unknown"]) == (79, 40, 4)
    assert metrics["options"]["window"] == 40
    assert metrics["folds"][0]["svar_cnn"]["epochs"] == 2
    excluded = pd.read_csv("run/excluded.csv").to_numpy().tolist()
    assert excluded == [[0, "no outcome", "prospective"], [80, "no recording", "prospective"]]


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("--outcomes nowhere.csv", "nowhere.csv"),
        ("--outcome-column death", "death"),
        ("--outcome-column who", "column 'who' must be 0 or 1"),
        ("--channels hr", "no channel 'hr'; the channels are ['MAP']"),
        ("--encoding klingon", "unknown encoding: klingon"),
        ("--step 1,5min", "--step must be a duration"),
        ("--step 60", "--step must be a duration such as 30s, 5min or 8h, got '60'"),
        ("--first soon", "--first must be a duration"),
        ("--window 1s", "window must be an integer of at least 1"),
        ("--plausible map", "--plausible must look like map=20:200"),
        ("--plausible map=1:2", "the filter 'map in under 30 of 60 samples' removed the last 79"),
        ("--folds 40", "too few patients for 40 folds"),
        ("--out vitals.csv", "vitals.csv is not a folder"),
    ],
)
def test_bad_input_gives_one_line_and_writes_nothing(extra, message, tmp_path):
    done = invoke(f"{STUDY} {extra}")
    assert done.exit_code == 1
    (line,) = done.stderr.splitlines()
    assert line.startswith("Error: ")
    assert message in line
    assert not (tmp_path / "run").exists()


def test_help_imports_neither_torch_nor_pandas():
    command = [sys.executable, "-X", "importtime", "-c", "from physio_ext.cli import app; app()"]
    done = subprocess.run([*command, "--help"], capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "demo" in done.stdout
    assert "typer" in imported
    assert not imported & {"torch", "pandas"}


@pytest.mark.parametrize(
    ("table", "column"),
    [("outcomes.csv", "subject_id"), ("outcomes.csv", "MRN"), ("vitals.csv", "MRN")],
)
def test_a_patient_named_in_either_table_stays_in_one_fold(table, column):
    rows = pd.read_csv(table)
    rows.assign(**{column: rows["record"] // 2}).to_csv(table, index=False)
    assert invoke(STUDY).exit_code == 0
    tested = pd.read_csv("run/predictions.csv")
    assert tested.groupby(tested["record"] // 2)["fold"].nunique().max() == 1


def test_records_are_not_joined_to_ids_of_another_kind():
    outcomes = pd.read_csv("outcomes.csv").rename(columns={"record": "subject_id"})
    outcomes.to_csv("outcomes.csv", index=False)
    assert "no record column that matches the recordings' 'record'" in invoke(STUDY).stderr
    assert invoke(f"{STUDY} --id-column subject_id").exit_code == 0


def test_an_ambiguous_table_is_read_with_the_flags_that_the_errors_name():
    wide = pd.read_csv("vitals.csv")
    times = [f"01/02/2024 08:{second // 60:02}" for second in wide["time"]]
    rows = wide.assign(time=times, channel="MAP").rename(columns={"MAP": "Größe"})
    unused = f"1,{times[0]},sinus,Rhythm\n"
    Path("vitals.csv").write_text(rows.to_csv(index=False) + unused, encoding="cp1252", newline="")
    command = f"{STUDY} --value-column Größe"
    for flag, value in [("--encoding", "cp1252"), ("--time-format", "'%d/%m/%Y %H:%M'")]:
        assert flag in invoke(command).stderr
        command += f" {flag} {value}"
    assert invoke(command).exit_code == 0

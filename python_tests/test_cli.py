import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from physio_ext.cli import app
from physio_ext.cohorts import simulate_map
from physio_ext.studies import demo
from small_cohorts import patients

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


def test_the_demo_goes_from_raw_files_to_a_report_and_its_runs_predict(tmp_path, monkeypatch):
    monkeypatch.setattr(demo, "run", partial(demo.run, n_patients=14, max_epochs=1))
    done = invoke("demo")
    assert done.exit_code == 0
    assert "These patients are simulated" in done.stdout
    folder = tmp_path / "physio-ext-demo"
    metrics = json.loads((folder / "metrics.json").read_text())
    assert list(metrics["models"]) == ["ResNet-NL", "MVHA", "SVAR-CNN"]
    assert "These patients are simulated" in (folder / "report.html").read_text()
    table = pd.read_csv(folder / "predictions.csv")
    assert set(table["data"]) == {"simulated"}

    predict = f"predict {folder}/mvha {folder}/recordings --out scores.csv"
    done = invoke(f"{predict} --clinical {folder}/recordings/clinical")
    assert (done.exit_code, done.stderr) == (0, "")
    assert "trained on simulated patients" in done.stdout
    both = table.merge(pd.read_csv("scores.csv"), on=["record", "time"])
    assert len(both) == len(table)
    np.testing.assert_allclose(both["score"], both["score: MVHA"], atol=1e-5)
    assert "saved runs in" in invoke(f"predict {folder} vitals.csv --out scores.csv").stderr


def test_train_evaluate_recalibrate_and_predict(minute_cohort, build):
    train = f"train {minute_cohort.folder} --model mvha --out run --setting lstm_layers=1"
    done = invoke(f"{train} --epochs 2")
    assert "epoch 2: training loss" in done.stderr
    assert "the best simple baseline" in done.stdout
    assert "replace it with --overwrite" in invoke(f"{train} --epochs 3").stderr
    other = build("hypotension", patients(6, seed=1), channels="hr,map").folder
    assert "Tested on 6" not in invoke(f"evaluate run {other} --out there").stdout
    assert "give new_patients" in Path("there/report.html").read_text()
    done = invoke(f"evaluate run {other} --out there --new-patients")
    assert "Tested on 6 patients" in done.stdout
    assert invoke(f"recalibrate run {other} --out local").exit_code == 0
    assert "holds a model.json already" in invoke(f"recalibrate local {other} --out run").stderr

    rows = {"record": "=1+1", "time": 60 * np.arange(40), "MAP": 80 + np.arange(40) % 3}
    pd.DataFrame(rows).to_csv("bed.csv", index=False)
    assert "no channel 'hr'" in invoke("predict local bed.csv --out scores.csv").stderr
    pd.DataFrame(rows | {"HR": 70}).to_csv("bed.csv", index=False)
    assert "holds something else" in invoke("predict local bed.csv --out bed.csv").stderr
    for _ in range(2):
        assert invoke("predict local bed.csv --out scores.csv --stride 5min").exit_code == 0
    assert pd.read_csv("scores.csv").iloc[:, :2].to_dict("list") == {
        "record": ["'=1+1"] * 2,
        "time": [1800, 2100],
    }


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

import json
import os
import pickle
import resource
import shutil
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_array_equal

import physio_ext as px
from physio_ext.cohorts import building, extraction, scheduling, store
from small_cohorts import minutes, patients, removed, wandering


@pytest.fixture
def source(tmp_path):
    """A folder of six tables, each one record."""
    (folder := tmp_path / "source").mkdir()
    for name, record in patients(6).items():
        columns = {"time": record["map"].times, "map": record["map"].values.round(1)}
        pd.DataFrame(columns).to_csv(folder / f"{name}.csv", index=False)
    return folder


@pytest.fixture
def again(source, tmp_path, monkeypatch):
    """Builds into one folder, and lists in `again.read` the records that it had to read."""

    def again(**options):
        again.read = []
        options = {"channels": "map", "n_jobs": 1} | options
        return px.cohorts.build("hypotension", source, tmp_path / "cohort", **options)

    def counted(recording, *arguments, extract=building.extract):
        if recording.name == again.stop_at:
            raise KeyboardInterrupt
        again.read.append(recording.name)
        return extract(recording, *arguments)

    again.stop_at = None
    monkeypatch.setattr(building, "extract", counted)
    monkeypatch.setattr(scheduling, "_A_BATCH", 0)
    return again


def content(cohort):
    (signals, _), _ = cohort.batch(slice(None))
    return cohort.windows.to_csv(), signals["map"].tobytes(), cohort.attrition.to_csv()


def data_files(cohort):
    return sorted(cohort.folder.glob("data-*/*"))


def test_signals_are_stored_once(again):
    cohort = again()
    assert data_files(cohort)[1].stat().st_size <= 6 * 200 * 4
    assert len(cohort) > 800


@pytest.mark.parametrize("stride", [1, 3, 7])
def test_windows_are_right_whether_they_overlap_abut_or_lie_apart(build, stride):
    records = patients(3)
    cohort = build("hypotension", records, channels="hr,map", window="3min", stride=60 * stride)
    for part in cohort, cohort.select(["p1", "p2"]):
        ends = zip(part.windows["record"], (part.windows["time"] // 60).astype(int), strict=True)
        expected = [records[name]["map"].values[end - 2 : end + 1] for name, end in ends]
        assert_array_equal(part.batch(slice(None))[0][0]["map"], np.float32(expected))
    assert data_files(cohort)[1].stat().st_size <= len(cohort) * 2 * 3 * 4


def test_an_unchanged_source_is_not_read_again(again):
    first = content(again())
    assert content(again()) == first
    assert again.read == []


def test_changed_added_and_removed_records_are_noticed(again, source, build):
    again()
    shutil.copy(source / "r00.csv", source / "r01.csv")
    (source / "r02.csv").rename(source / "new.csv")
    cohort = again()
    assert sorted(again.read) == ["new", "r01"]
    fresh = build("hypotension", source, channels="map")
    assert content(cohort) == content(fresh)
    sizes = [[file.stat().st_size for file in data_files(each)[1:]] for each in (cohort, fresh)]
    assert sizes[0] == sizes[1]


def test_changed_options_and_tables_are_noticed(again):
    assert len(again()) > len(again(horizon="10min"))
    assert len(again.read) == 6
    ages = pd.DataFrame({"record": ["r00"], "age": [50]})
    assert again(horizon="10min", demographics=ages).records["age"].iloc[0] == 50


def test_a_stopped_build_resumes_even_from_half_written_files(again, source, tmp_path, build):
    again.stop_at = "r04"
    with pytest.raises(KeyboardInterrupt):
        again()
    with pytest.raises(FileNotFoundError, match="its build did not finish"):
        px.Cohort(tmp_path / "cohort")
    for file in (tmp_path / "cohort").glob("data-*/*"):
        os.truncate(file, file.stat().st_size - 3)
    again.stop_at = None
    cohort = again()
    assert again.read == ["r03", "r04", "r05"]
    assert content(cohort) == content(build("hypotension", source, channels="map"))


def test_a_rebuild_that_stops_or_fails_leaves_the_cohort_whole(again, tmp_path):
    first = content(again())
    with pytest.raises(ValueError, match="the cohort is empty"):
        again(threshold=150)
    again.stop_at = "r03"
    with pytest.raises(KeyboardInterrupt):
        again(horizon="10min")
    assert content(px.Cohort(tmp_path / "cohort")) == first


def test_a_bad_record_is_set_aside_with_its_reason(again, source):
    (source / "r01.csv").write_text("time,map\n0,80\n60,eighty\n")
    (source / "r02.csv").write_text("time,map [kPa]\n0,11\n60,12\n")
    cohort = again()
    assert cohort.excluded["reason"].tolist() == ["unreadable", "map is not in mmHg"]
    assert "line 3, column 'map': 'eighty'" in cohort.excluded["detail"][0]
    totals = cohort.attrition.groupby("unit")["left"].last()
    assert (totals["records"], totals["windows"]) == (4, len(cohort))


def test_an_unsuitable_record_is_remembered_and_an_unreadable_one_is_tried_again(
    again, source, monkeypatch
):
    def clean(record, *arguments, clean=extraction.clean):
        return [][0] if record.name == "r03" else clean(record, *arguments)

    (source / "r02.csv").write_text("time,hr\n0,80\n60,82\n")
    with monkeypatch.context() as patch:
        patch.setattr(extraction, "clean", clean)
        assert again().excluded["reason"].tolist() == ["no map", "unreadable"]
    assert again().excluded["reason"].tolist() == ["no map"]
    assert again.read == ["r03"]


def test_a_full_disk_is_named_and_costs_only_the_unfinished_records(again, source, build):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        with pytest.raises(OSError, match=r"cannot write to .*cohort: .*run it again"):
            again()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    cohort = again()
    assert 0 < len(again.read) < 6
    assert content(cohort) == content(build("hypotension", source, channels="map"))


def test_other_files_are_never_touched(again, tmp_path):
    (folder := tmp_path / "cohort").mkdir()
    (folder / "notes.txt").write_text("mine")
    (folder / "cohort.json").write_text('{"mine": 1}')
    with pytest.raises(FileExistsError, match=r"cohort\.json is damaged or is not a cohort"):
        again()
    (folder / "cohort.json").rename(folder / "mine.json")
    inside = data_files(again())[0].with_name("also mine")
    inside.write_text("mine")
    again(horizon="10min")
    assert inside.read_text() == (folder / "notes.txt").read_text() == "mine"


def test_two_builds_cannot_share_a_folder(again, tmp_path):
    with store.writing(tmp_path / "cohort", set()), pytest.raises(OSError, match="another process"):
        again()


@pytest.mark.parametrize("name", ["signals.bin", "windows.bin"])
def test_damage_is_found_and_mended(again, name):
    cohort = again()
    first = content(cohort)
    path = data_files(cohort)[0].with_name(name)
    with path.open("r+b") as file:
        file.write(b"oops")
    with pytest.raises(ValueError, match=r"record 'r00' in .* is damaged"):
        px.Cohort(cohort.folder).verify()
    os.truncate(path, path.stat().st_size - 4)
    with pytest.raises(ValueError, match="cut short"):
        px.Cohort(cohort.folder)
    assert content(again()) == first
    assert again.read == ["r00", "r05"]


@pytest.mark.parametrize(
    ("change", "message"),
    [({"version": 2}, "format version 2.*upgrade"), ({"simulated": True}, "its checksum")],
)
def test_a_later_or_edited_manifest_is_refused(again, change, message):
    path = again().folder / "cohort.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(ValueError, match=message):
        px.Cohort(path.parent)


def test_format_version_1_opens():
    cohort = px.Cohort(Path(__file__).parent / "saved" / "cohort_v1")
    cohort.verify()
    assert cohort.windows["label"].tolist() == [0, 1, 1]
    assert cohort[2][0][0]["map"].tolist() == [82, 83]
    assert (cohort.task.horizon, cohort.events["time"].tolist()) == (120, [240])


def test_workers_give_what_one_process_does(source, build):
    alone = build("hypotension", source, channels="map", n_jobs=1)
    with joblib.parallel_config(backend="loky"):
        assert content(build("hypotension", source, channels="map", n_jobs=2)) == content(alone)


def test_a_data_loader_with_workers_gives_the_windows(build):
    cohort = build("hypotension", patients(3), channels="hr,map")
    (signals, static), labels = cohort.batch(slice(None))
    assert len(pickle.dumps(cohort)) < 5000
    batches = list(torch.utils.data.DataLoader(cohort, batch_size=64, num_workers=2))
    assert_array_equal(torch.cat([inputs[0]["hr"] for inputs, _ in batches]), signals["hr"])
    assert_array_equal(torch.cat([targets for _, targets in batches]), labels)
    assert_array_equal(signals["map"][:, -1], cohort.windows["map"].astype(np.float32))
    assert batches[0][0][1].shape == (64, static.shape[1])


def test_splits_keep_a_patients_records_together(build):
    records = patients(30)
    for number, record in enumerate(records.values()):
        record.subject = str(number // 2)
    cohort = build("hypotension", records, channels="map")
    folds = cohort.folds(3)
    assert sorted(name for fold in folds for name in fold.test.records.index) == list(records)
    for split in (*folds, cohort.split()):
        assert sum(map(len, split)) == len(cohort)
        assert all((part.records.groupby("patient").size() == 2).all() for part in split)
    train, validation, test = folds[0]
    rows = cohort.windows.index[cohort.windows["record"].isin(test.records.index)]
    assert_array_equal(test.batch(slice(None))[0][0]["map"], cohort.batch(rows)[0][0]["map"])
    with pytest.raises(ValueError, match="train and test share 1 patient"):
        px.cohorts.Split(train, validation, cohort.select([train.records["patient"].iloc[0]]))


def test_records_that_any_table_takes_for_one_patient_are_one(build):
    subjects = {"a": "1", "b": "1", "c": "2", "d": "3", "e": None}
    records = [minutes(name, subject, map=wandering(60)) for name, subject in subjects.items()]
    people = pd.DataFrame({"record": ["b", "c"], "age": 50, "mrn": "x"})
    cohort = build("hypotension", records, channels="map", demographics=people)
    assert cohort.records["patient"].tolist() == ["1", "1", "1", "3"]
    assert removed(cohort)["no patient id"] == 1


def test_tables_in_a_folder_name_their_patients(again, source):
    for number, path in enumerate(sorted(source.iterdir())):
        pd.read_csv(path).assign(subject_id=number // 3).to_csv(path, index=False)
    (source / "r05.csv").write_text("")
    cohort = again()
    assert cohort.records["patient"].tolist() == ["0", "0", "0", "1", "1"]
    assert cohort.excluded["reason"].tolist() == ["unreadable"]


def test_a_mask_picks_windows(again):
    cohort = again()
    positive = cohort.windows["label"] == 1
    assert cohort.batch(positive)[1].tolist() == [1] * positive.sum()
    assert cohort.batch([])[0][0]["map"].shape == (0, 30)


def test_without_patient_ids_the_cohort_says_so(again):
    assert "each record is taken to be another patient" in again().notes[0]


def test_an_unusual_channel_must_keep_its_unit(build):
    def record(name, unit):
        values = {"map": "mmHg", "CVP": unit}
        signals = [px.Signal(wandering(60), None, 1 / 60, u, name) for name, u in values.items()]
        return px.Record(name, signals)

    records = map(record, "abc", ["mmHg", "mm Hg", "cmH2O"])
    cohort = build("hypotension", list(records), channels="cvp")
    assert cohort.excluded["record"].tolist() == ["c"]

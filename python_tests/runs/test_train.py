import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import average_precision_score, roc_auc_score

import physio_ext as px
from physio_ext.runs import plans
from physio_ext.training.learning import learn
from physio_ext.training.loop import Loop
from physio_ext.training.recipes import Recipe
from small_cohorts import patients
from small_runs import Small, small


@pytest.fixture
def no_report(monkeypatch):
    """Drawing the page is most of a small run's time."""
    monkeypatch.setattr(px.evaluation.Report, "files", lambda report: {})


def test_a_run_learns_and_its_report_is_of_test_patients(minute_cohort, minute_run):
    metrics = json.loads((minute_run / "metrics.json").read_text())
    table = pd.read_csv(minute_run / "predictions.csv")
    test, predictor = minute_cohort.split().test, px.Predictor.load(minute_run)
    assert set(table["patient"]) == set(test.records["patient"])
    assert not predictor.seen_in(test)
    scores, found = table["score: ResNet-NL"], metrics["models"]["ResNet-NL"]
    assert_allclose(scores, predictor.score_cohort(test), atol=1e-6)
    assert found["auroc"]["value"] == pytest.approx(roc_auc_score(table["label"], scores))
    assert found["auprc"]["value"] == pytest.approx(average_precision_score(table["label"], scores))
    assert found["auroc"]["value"] > 0.95
    assert {"Constant", "Current MAP", "Gradient boosting"} <= metrics["baselines"].keys()
    assert "Attention of ResNet-NL" in (minute_run / "report.html").read_text()
    assert not list(minute_run.glob("*.pt"))


def test_nothing_is_fitted_on_test_patients(minute_cohort, build):
    split, records = minute_cohort.split(), patients(16)
    for name in split.test.records.index:
        record = records[name]
        records[name] = record.with_values({"hr": record["hr"].values * 2})
    changed = build("hypotension", records, channels="hr,map")
    first, second = (
        px.train(each, "svar-cnn", max_epochs=1, settings={"n_modes": 3}).predictor
        for each in (minute_cohort, changed)
    )
    assert first.calibrator == second.calibrator
    assert_array_equal(first.score_cohort(split.test), second.score_cohort(split.test))


def test_folds_test_everyone_once_and_combine(minute_cohort, tmp_path, no_report):
    module = small()
    before = module.dense.weight.clone()
    run = px.train(minute_cohort, module, tmp_path, folds=2, max_epochs=2)
    assert torch.equal(module.dense.weight, before)
    assert len(run.report.predictions.drop_duplicates(["record", "time"])) == len(minute_cohort)
    assert set(run.report.predictions["fold"]) == {1, 2}
    folds = [px.Predictor.load(tmp_path / f"fold-{k}", module=module) for k in (1, 2)]
    logits = [torch.tensor(fold.score_cohort(minute_cohort)).logit() for fold in folds]
    whole = px.Predictor.load(tmp_path, module=module)
    assert_allclose(whole.score_cohort(minute_cohort), (sum(logits) / 2).sigmoid(), atol=1e-5)
    with pytest.raises(ValueError, match=r"open it with Predictor.load\(run, module=Small"):
        px.Predictor.load(tmp_path)
    with pytest.raises(ValueError, match="fitted on all of this cohort's patients"):
        px.evaluate(whole, minute_cohort)


def test_an_interrupted_run_resumes_to_the_same_result(
    minute_cohort, tmp_path, monkeypatch, no_report
):
    options = {"folds": 2, "max_epochs": 2, "settings": {"lstm_layers": 1}}
    expected = px.train(minute_cohort, "mvha", **options).report.predictions
    epochs, train = [], Loop.train

    def counted(loop, *arguments):
        epochs.append(arguments[2])
        if len(epochs) == 4:
            raise KeyboardInterrupt
        return train(loop, *arguments)

    monkeypatch.setattr(Loop, "train", counted)
    with pytest.raises(KeyboardInterrupt):
        px.train(minute_cohort, "mvha", tmp_path, **options)
    with pytest.raises(FileNotFoundError, match="not a finished run"):
        px.Predictor.load(tmp_path)
    resumed = px.train(minute_cohort, "mvha", tmp_path, **options)
    assert epochs == [1, 2, 1, 2, 2]
    pd.testing.assert_frame_equal(resumed.report.predictions, expected)


def test_another_run_is_replaced_only_on_request(minute_cohort, tmp_path, no_report):
    (tmp_path / "notes.txt").write_text("mine")
    px.train(minute_cohort, small(), tmp_path, folds=2, max_epochs=1)
    with pytest.raises(FileExistsError, match="differs in cohort or split, max_epochs"):
        px.train(minute_cohort, small(), tmp_path, max_epochs=2)
    with pytest.raises(FileExistsError, match="holds a run and its report"):
        px.evaluate(px.Predictor.load(tmp_path, module=small()), minute_cohort, tmp_path)
    px.train(minute_cohort, small(), tmp_path, max_epochs=2, overwrite=True)
    assert not (tmp_path / "fold-1").exists()
    assert len(list(tmp_path.glob("*.safetensors"))) == 1
    assert (tmp_path / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("name", ["model.json", "checkpoint.pt", plans.PLAN, "report.html"])
def test_a_users_file_is_never_replaced(minute_cohort, tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(FileExistsError, match=name):
        px.train(minute_cohort, "mvha", tmp_path, overwrite=True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_diverging_run_says_so_and_can_be_tried_again(minute_cohort, tmp_path, no_report):
    with pytest.raises(FloatingPointError, match="diverged"):
        px.train(minute_cohort, "resnet", tmp_path, learning_rate=1e30, max_epochs=2)
    assert px.train(minute_cohort, small(), tmp_path, max_epochs=1).report


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("lstm", {}, "model must be one of svar-cnn, cnn"),
        (["mvha", "MVHA"], {}, "each model once"),
        ("mvha", {"folds": 20}, "too few patients for 20 folds"),
        ("mvha", {"folds": 2, "test": 0.3}, "folds or test"),
        ("mvha", {"fine_tune": True}, "for svar-cnn alone"),
        ("mvha", {"max_epochs": 0}, "max_epochs must be"),
        ("mvha", {"sensitivity": 80}, "sensitivity must be"),
        ("resnet", {"settings": {"heads": 2}}, "cannot take the settings"),
        (torch.nn.Flatten(), {}, "has no weights"),
        (torch.nn.Conv1d(2, 1, 3), {}, r"one logit or value a window, got \[\d+, 1, 28\]"),
    ],
)
def test_bad_arguments_are_named(minute_cohort, model, options, message):
    with pytest.raises(ValueError, match=message):
        px.train(minute_cohort, model, **options)


@pytest.mark.parametrize(("rate", "kept"), [(1e-3, True), (0.02, False)])
def test_fine_tuning_moves_the_modes_if_validation_gains(minute_cohort, rate, kept):
    train, validation, _ = minute_cohort.split()
    options = {"max_epochs": 1, "learning_rate": rate, "settings": {"n_modes": 3}}
    recipe = Recipe.of("svar-cnn", train.task, **options)
    frozen, tuned = (
        learn("svar-cnn", train, validation, replace(recipe, fine_tune=on)) for on in (False, True)
    )
    assert tuned.provenance["fine_tuning"]["kept"] == kept
    modes = (each.networks[0].model.svar.coefficients for each in (frozen, tuned))
    assert torch.equal(*modes) != kept


def test_a_regression_is_learned_in_the_labels_unit(build):
    rng, records = np.random.default_rng(0), []
    for number in range(12):
        rate = rng.uniform(60, 100) + rng.normal(0, 4, 1200).cumsum() / 10
        arrays = {"hr": rate, "co": np.full(1200, 6.0)}
        records.append(px.Record.from_arrays(arrays, rate=1, name=f"r{number}"))
    sizes = pd.DataFrame({"record": [each.name for each in records], "height": 170, "weight": 70})
    options = {"channels": "hr", "step": 2, "window": 20, "demographics": sizes}
    cohort = build("stroke-volume", records, **options)
    run = px.train(cohort, small(10), learning_rate=0.02, max_epochs=20, average=0)
    found = run.report.metrics
    assert found["models"]["Small"]["mape"]["value"] < 0.05
    assert found["baselines"]["Constant"]["mape"]["value"] > 0.1
    assert run.predictor.threshold is None
    assert run.predictor.networks[0].scaler.static_used == []
    assert run.predictor.recalibrate(cohort).score_cohort(cohort).mean() == pytest.approx(
        cohort.windows["label"].mean()
    )


def test_the_report_of_several_models_is_replaced_only_on_request(
    minute_cohort, minute_run, tmp_path, monkeypatch
):
    monkeypatch.setattr(px.evaluation.Report, "files", lambda report: {"report.html": b"first"})
    px.train(minute_cohort, [small(), "cnn"], tmp_path, max_epochs=1)
    with pytest.raises(FileExistsError, match="differs in model;"):
        px.train(minute_cohort, "mvha", tmp_path)
    with pytest.raises(FileExistsError, match="differs in cohort or split;"):
        px.train(minute_cohort, ["mvha", "resnet"], tmp_path, seed=1)
    with pytest.raises(FileExistsError, match="holds a run and its report"):
        px.evaluate(minute_run, minute_cohort, tmp_path)
    with pytest.raises(ValueError, match="average must be"):
        px.train(minute_cohort, "mvha", tmp_path, average=1, overwrite=True)
    assert (tmp_path / "report.html").read_text() == "first"
    with pytest.raises(FloatingPointError):
        px.train(minute_cohort, "resnet", tmp_path, learning_rate=1e30, overwrite=True)
    assert not (tmp_path / "report.html").exists()


def test_a_changed_module_does_not_get_the_old_ones_weights(minute_cohort, tmp_path, no_report):
    def module(forward):
        return type("Small", (Small,), {"forward": forward})()

    first = module(lambda self, x, **_: self.dense.weight[0, 0] * x[:, 1, -1])
    second = module(lambda self, x, **_: self.dense.weight[0, 0] * x[:, 0, -1])
    px.train(minute_cohort, first, tmp_path, max_epochs=1)
    with pytest.raises(FileExistsError, match="differs in model"):
        px.train(minute_cohort, second, tmp_path, max_epochs=1)
    torch.nn.init.constant_(first.dense.weight, 9)
    run = px.train(minute_cohort, first, tmp_path, max_epochs=1, overwrite=True)
    assert run.predictor.networks[0].model.dense.weight.min() > 8

    run.predictor.recalibrate(minute_cohort).save(tmp_path)
    with pytest.raises(FileExistsError, match="was recalibrated"):
        px.train(minute_cohort, first, tmp_path, max_epochs=1)


def test_a_split_of_unlike_cohorts_is_refused_before_training(minute_cohort, build):
    train, validation, test = minute_cohort.split()
    other = build("hypotension", patients(16), channels="map").select(test.records["patient"])
    with pytest.raises(ValueError, match="one task and the same inputs"):
        px.train(px.cohorts.Split(train, validation, other), "mvha")

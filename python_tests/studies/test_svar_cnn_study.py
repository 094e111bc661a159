import json

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score

from physio_ext.cohorts import SeriesCohort, simulate_map
from physio_ext.studies import svar_cnn

QUICK = {
    "n_folds": 2,
    "n_modes": 3,
    "order": 2,
    "em_iterations": 5,
    "em_tol": 0,
    "window": 50,
    "n_init": 3,
    "n_subsets": 2,
    "max_epochs": 3,
    "patience": None,
}
HOSTILE = "=<script>$\\bad{$"


def two_channel_data():
    """80 series of 40 patients, with unequal lengths, gaps and unknown scores."""
    first, second = (simulate_map(80, 80, mortality=0.3, seed=seed) for seed in (0, 1))
    pairs = enumerate(zip(first.series, second.series, strict=True))
    return {
        "series": [np.hstack(pair)[: 30 + 7 * i % 50] for i, pair in pairs],
        "outcomes": first.outcomes,
        "acuity": first.acuity,
        "patients": np.arange(80) // 2,
    }


DATA = two_channel_data()


@pytest.fixture(scope="module")
def result():
    names = [f"{HOSTILE}{i}" for i in range(80)]
    text = {"names": names, "acuity_name": HOSTILE, "excluded": {HOSTILE: HOSTILE}}
    return svar_cnn.run_cohort(SeriesCohort(**DATA, **text, source=HOSTILE), **QUICK)


def risks(result):
    return result.predictions[list(result.models)].to_numpy()


def test_the_cnn_sees_the_order_of_modes_and_proportions_do_not():
    cohort = simulate_map(240, 300, mortality=0.5, spread=0, occupancy_effect=0, order_effect=9)
    small = {"n_folds": 2, "n_modes": 3, "order": 2, "n_init": 2, "max_epochs": 30}
    table = svar_cnn.run(cohort.series, cohort.outcomes, **small).table1
    assert list(table.index) == ["raw_cnn", "transitions_cnn", "proportions_lr", "svar_cnn"]
    assert table.loc["svar_cnn", "pooled"] > 0.9
    assert table.loc["transitions_cnn", "pooled"] > 0.9
    assert table.loc["proportions_lr", "pooled"] < 0.65  # Chance has a standard error of 0.04.


def test_table1_follows_from_the_out_of_fold_predictions(result):
    rows = result.predictions
    assert len(result.table1) == 5
    for model, row in result.table1.iterrows():
        folds = [roc_auc_score(part.outcome, part[model]) for _, part in rows.groupby("fold")]
        assert [row.q1, row["median"], row.q3] == pytest.approx(np.percentile(folds, [25, 50, 75]))
        assert row.pooled == pytest.approx(roc_auc_score(DATA["outcomes"], rows[model]))
        assert row.ci_low < row.pooled < row.ci_high


def test_a_patient_is_in_one_fold(result):
    assert result.predictions.groupby("patient")["fold"].nunique().eq(1).all()


def test_nothing_is_fitted_on_test_patients(result):
    before = result.folds[0]
    series, acuity = list(DATA["series"]), DATA["acuity"].copy()
    witnesses = np.isnan(acuity[before.test])  # They show the imputed score too.
    assert witnesses.any()
    for row in before.test[~witnesses]:
        series[row] = 50 * np.tile(series[row][::-1], (2, 1))
        acuity[row] += 1000
    after = svar_cnn.run(**DATA | {"series": series, "acuity": acuity}, **QUICK).folds[0]
    pd.testing.assert_frame_equal(after.modes, before.modes)
    for name, chosen in before.selections.items():
        weights = after.selections[name].network.state_dict()
        torch.testing.assert_close(weights, chosen.network.state_dict())
    for name, values in before.risks.items():
        assert after.risks[name][witnesses] == pytest.approx(values[witnesses], abs=1e-6)
        assert after.risks[name] != pytest.approx(values, abs=1e-6)


def test_the_seed_alone_decides_the_result(result):
    state = torch.get_rng_state()
    np.testing.assert_array_equal(risks(svar_cnn.run(**DATA, **QUICK)), risks(result))
    assert not np.allclose(risks(svar_cnn.run(**DATA, **QUICK, seed=1)), risks(result))
    assert torch.equal(torch.get_rng_state(), state)


def test_results_do_not_depend_on_units(result):
    series = [values * [133.322, 1e-3] + [0, 5] for values in DATA["series"]]
    other = svar_cnn.run(**DATA | {"series": series, "acuity": DATA["acuity"] / 100}, **QUICK)
    assert risks(other) == pytest.approx(risks(result), abs=1e-3)


def test_fixed_budgets_are_spent_exactly_and_the_best_initialisation_is_chosen(result):
    for fold in result.folds:
        assert fold.svar.n_iter_ == 5
        for chosen in fold.selections.values():
            assert chosen.history.validation_loss.shape == (3, 3)
            assert chosen.validation_auroc[chosen.member] == chosen.validation_auroc.max()


def test_unknown_scores_are_counted(result):
    unknown = np.isnan(DATA["acuity"]).sum()
    assert result.metrics["n_acuity_unknown"] == unknown
    assert f"unknown for {unknown} series, so they get the training median" in result.notes()[-1]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_notes_tell_of_an_empty_score_and_of_stopping_short():
    short = QUICK | {"em_tol": 1e-9, "patience": 10, "n_init": 1, "n_subsets": 1}
    result = svar_cnn.run(**DATA | {"acuity": [None] * 80}, **short)
    assert "acuity" not in result.table1.index
    assert result.notes()[1:] == [
        "Acuity score is unknown for 80 series, so it has no row.",
        "EM had not converged in 2 of the folds; allow more iterations.",
        "6 of the 6 chosen CNNs reached the epoch limit.",
    ]


def test_saved_files_agree_and_users_text_stays_text(result, tmp_path):
    result.save(tmp_path)
    assert {path.name for path in tmp_path.glob("[!.]*")} == set(svar_cnn.OUTPUTS)
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    table = pd.read_csv(tmp_path / "table1.csv", index_col="model")
    assert metrics["auroc"]["svar_cnn"]["median"] == pytest.approx(table.loc["svar_cnn", "median"])
    assert table.loc["acuity", "label"] == f"'{HOSTILE}"
    assert pd.read_csv(tmp_path / "predictions.csv")["record"][0] == f"'{HOSTILE}0"
    page = (tmp_path / "report.html").read_text()
    assert "&lt;script&gt;" in page
    assert "<script" not in page
    assert 'src="data:image/png;base64,' in page
    assert "simulated" not in page


def test_the_folder_is_checked_before_fitting(tmp_path, monkeypatch):
    monkeypatch.delattr(svar_cnn, "SwitchingVAR")
    (tmp_path / "table1.csv").write_text("mine")
    with pytest.raises(FileExistsError, match=r"table1\.csv is not an unchanged output"):
        svar_cnn.run(**DATA, **QUICK, out=tmp_path)


def test_the_fewest_events_allowed_give_a_whole_table():
    series = simulate_map(60, 30).series
    with pytest.raises(ValueError, match=r"at least 14 with the outcome .* got 13 and 47"):
        svar_cnn.run(series, np.arange(60) < 13, **QUICK)
    assert svar_cnn.run(series, np.arange(60) < 14, **QUICK).table1.notna().all(axis=None)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"outcomes": np.zeros(80)}, "too few patients for 2 folds"),
        ({"series": np.ones((80, 40))}, "channel 0 is constant in every training series"),
        ({"n_folds": 1}, "n_folds must be an integer of at least 2, got 1"),
        ({"window": 2.5}, "window must be an integer"),
        ({"validation_fraction": 1}, "validation_fraction must be between 0 and 1"),
        ({"learning_rate": 0}, "learning_rate must be positive"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        svar_cnn.run(**DATA | QUICK | arguments)


def test_finished_folds_are_kept_and_give_the_same_files(tmp_path, monkeypatch):
    first = svar_cnn.run(**DATA, **QUICK, out=tmp_path)
    files = {name: (tmp_path / name).read_bytes() for name in svar_cnn.OUTPUTS}
    monkeypatch.delattr(svar_cnn, "_run_fold")
    again = svar_cnn.run(**DATA, **QUICK, out=tmp_path)
    assert files == {name: (tmp_path / name).read_bytes() for name in svar_cnn.OUTPUTS}
    networks = (each.folds[1].selections["svar_cnn"].network for each in (first, again))
    assert torch.equal(*(network.conv_weight for network in networks))
    with pytest.raises(NameError, match="_run_fold"):
        svar_cnn.run(**DATA | {"outcomes": 1 - DATA["outcomes"]}, **QUICK, out=tmp_path)

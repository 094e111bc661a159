import pandas as pd
import pytest
from sklearn.metrics import accuracy_score, roc_auc_score

import physio_ext as px
from physio_ext.runs import jobs
from physio_ext.studies import attention, mvha


def test_mvha_meets_its_five_baselines(minute_cohort, tmp_path):
    result = mvha.run(minute_cohort, tmp_path, repeats=1, max_epochs=1, batch_size=512)
    table = pd.read_csv(tmp_path / "table.csv")
    assert list(table["network"]) == [
        *("CNN", "CNN-LSTM", "CNN-FAttn", "CLSTM-FAttn", "CLSTM-TAttn", "MVHA")
    ]
    assert set(table["protocol"]) == {"prospective"}
    predictor = px.Predictor.load(tmp_path / "runs" / "mvha" / "repeat-1")
    test = minute_cohort.split(0.2, 0.125).test
    labels, scores = test.windows["label"], predictor.score_cohort(test)
    assert table["auroc"].iloc[-1] == pytest.approx(roc_auc_score(labels, scores))
    assert table["accuracy"].iloc[-1] == accuracy_score(labels, scores >= predictor.threshold)
    assert "MVHA against its five baselines" in result.report.html
    assert "nan" not in result.readable.to_string().lower()
    for other in attention.run, lambda cohort, out: px.train(cohort, "cnn", out):
        with pytest.raises(FileExistsError, match="differs in model"):
            other(minute_cohort, tmp_path)


def test_the_attention_study_chooses_on_validation_and_resumes(
    minute_cohort, tmp_path, monkeypatch
):
    options = {"models": ["resnet", "resnet-se", "transformer"], "fractions": [1], "repeats": 2}
    options |= {"grid": {"width": [4, 8], "layers": [1]}, "max_epochs": 2, "batch_size": 256}
    first = attention.run(minute_cohort, tmp_path, **options)
    assert list(first.table["network"]) == ["ResNet", "ResNet-SE 100%", "Transformer"]
    assert (first.table["validation_loss_sd"] > 0).all()
    assert first.runs["seconds_to_mark"].min() > 0
    grid = pd.read_csv(tmp_path / "grid.csv")
    assert first.runs["validation_loss"].iloc[-2] == pytest.approx(grid["validation_loss"].min())
    best = first.table.set_index("network")["validation_loss"].idxmin()
    assert list(first.report.metrics["models"]) == [best]
    monkeypatch.delattr(jobs, "learn")
    monkeypatch.setattr(px.evaluation.Report, "files", lambda report: {})
    pd.testing.assert_frame_equal(
        attention.run(minute_cohort, tmp_path, **options).runs, first.runs
    )


def test_the_papers_grid_has_22_networks_and_108_transformers():
    assert len(attention._entries(attention.ATTENTION_NAMES, (0.5, 1))) == 22
    assert len({size.folder for size in attention._sizes(attention.GRID)}) == 108


@pytest.mark.parametrize(
    ("measure", "values", "expected"),
    [("auroc", [0.6, None, 0.7, 0.9], 3), ("mape", [0.4, 0.26, 0.3, 0.2], 2)],
)
def test_the_mark_is_reached_at_the_first_good_epoch(measure, values, expected):
    history = {"seconds": [1, 2, 3, 4], "metric": values}
    assert attention._seconds_to_mark(history, measure) == expected

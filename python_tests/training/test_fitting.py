import logging
import random
import re
import warnings
from functools import partial

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score
from torch import nn
from torch.nn.functional import mse_loss
from torch.optim.lr_scheduler import ReduceLROnPlateau
from torch.utils.data import DataLoader, TensorDataset

from physio_ext.models.svar_cnn import SVARCNN
from physio_ext.training import (
    DivergenceError,
    binary_cross_entropy,
    fit,
    root_mean_squared_error,
    seeded,
)
from training_cases import ADAM, TRAIN, VALIDATION, dropout_net, norm_net, weights


def test_each_member_trains_and_stops_as_it_would_alone():
    with seeded(0):
        together = SVARCNN(3, 4, 5, n_init=4)
    alone = [together.member(i) for i in range(4)]
    options = {"optimizer": partial(torch.optim.SGD, lr=0.5), "batch_size": 8, "patience": 2}
    history = fit(together, TRAIN, VALIDATION, **options)
    assert len(set(history.best_epoch)) > 1
    for i, member in enumerate(alone):
        own = fit(member, TRAIN, VALIDATION, **options)
        assert own.best_epoch == history.best_epoch[i]
        torch.testing.assert_close(weights(together.member(i)), weights(member))


def test_a_stopped_member_ignores_later_improvement():
    losses = iter([[3, 3], [4, 2], [1, 1], [0, 2]])
    net = SVARCNN(3, 1, 1, n_init=2)

    def scripted(logits, targets):
        return logits.mean(0) if net.training else torch.tensor(next(losses)).float()

    history = fit(net, TRAIN, VALIDATION, loss=scripted, batch_size=64, patience=1)
    assert history.best_epoch.tolist() == [1, 3]
    assert history.n_epochs == 4


def test_early_stopping_restores_the_best_weights():
    net = dropout_net()
    history = fit(net, TRAIN, VALIDATION, optimizer=ADAM, patience=3)
    assert history.stopped_early
    assert history.n_epochs == history.best_epoch + 3
    loss = binary_cross_entropy(net(VALIDATION[0]), VALIDATION[1]).item()
    assert loss == pytest.approx(history.validation_loss.min())


@pytest.mark.parametrize("validation", [None, VALIDATION])
def test_without_patience_every_epoch_runs(validation):
    history = fit(dropout_net(), TRAIN, validation, optimizer=ADAM, max_epochs=15, patience=None)
    assert history.n_epochs == 15
    assert not history.stopped_early
    assert history.train_loss[-1] < history.train_loss[0]


def test_the_seed_alone_decides_the_result():
    nets = [dropout_net() for _ in range(3)]
    for outer, (net, seed) in enumerate(zip(nets, [5, 5, 6], strict=True)):
        with seeded(outer):
            fit(net, TRAIN, max_epochs=2, seed=seed)
    assert torch.equal(weights(nets[0]), weights(nets[1]))
    assert not torch.equal(weights(nets[0]), weights(nets[2]))


def test_the_callers_generators_are_undisturbed():
    def draw():
        return torch.rand(1).item(), np.random.rand(), random.random()  # noqa: NPY002

    with seeded(3):
        expected = draw()
    with seeded(3):
        fit(dropout_net(), TRAIN, VALIDATION, max_epochs=1)
        assert draw() == expected


def test_a_dataset_trains_like_its_tensors():
    first, second = dropout_net(), dropout_net()
    fit(first, TRAIN, max_epochs=2)
    fit(second, TensorDataset(*TRAIN), max_epochs=2)
    assert torch.equal(weights(first), weights(second))


class Rows:
    """The training data, with a record of the batches asked for."""

    def __init__(self):
        self.asked = []

    def __len__(self):
        return 50

    def __getitem__(self, row):
        raise AssertionError("samples must not be collated")

    def batch(self, rows):
        self.asked.append(rows.tolist())
        x = TRAIN[0].numpy()[rows]
        x.flags.writeable = False
        return (x,), TRAIN[1].numpy()[rows]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("data", [Rows(), list(zip(*TRAIN, strict=True))])
def test_any_collection_trains_like_its_tensors(data):
    first, second = dropout_net(), dropout_net()
    fit(first, TRAIN, max_epochs=2)
    fit(second, data, max_epochs=2)
    assert torch.equal(weights(first), weights(second))


def test_a_seed_gives_the_order_of_a_data_loader():
    data = Rows()
    fit(dropout_net(), data, max_epochs=3, seed=4)
    loader = DataLoader(range(50), 32, shuffle=True, generator=torch.Generator().manual_seed(4))
    assert data.asked == [rows.tolist() for _ in range(3) for rows in loader]


@pytest.mark.parametrize(("epoch_size", "max_epochs"), [(15, 10), (75, 2)])
def test_epochs_of_any_size_run_on_through_the_same_order(epoch_size, max_epochs):
    whole, cut = Rows(), Rows()
    fit(dropout_net(), whole, max_epochs=3)
    fit(dropout_net(), cut, epoch_size=epoch_size, max_epochs=max_epochs)
    assert np.concatenate(cut.asked).tolist() == np.concatenate(whole.asked).tolist()


@pytest.mark.parametrize(("make", "sizes"), [(norm_net, [50]), (dropout_net, [49, 1])])
def test_with_batch_norm_a_lone_last_sample_joins_the_batch_before(make, sizes):
    data = Rows()
    fit(make(), data, batch_size=49, max_epochs=1)
    assert list(map(len, data.asked)) == sizes


@pytest.mark.parametrize("validation", [None, VALIDATION])
def test_the_average_is_validated_and_kept_but_does_not_steer_training(validation):
    options = {"optimizer": ADAM, "batch_size": 64, "patience": None}
    net = norm_net()
    history = fit(net, TRAIN, validation, average=0.2, max_epochs=4, **options)
    expected = weights(norm_net())
    for step, decay in enumerate([1 / 10, 2 / 11, 0.2, 0.2][: history.best_epoch], 1):
        plain = norm_net()
        plain_history = fit(plain, TRAIN, max_epochs=step, **options)
        expected = decay * expected + (1 - decay) * weights(plain)
    expected[4 * 24] = step  # batch norm's count
    assert step > 1
    torch.testing.assert_close(weights(net), expected)
    assert history.train_loss[:step].tolist() == plain_history.train_loss.tolist()
    if validation:
        loss = binary_cross_entropy(net(VALIDATION[0]), VALIDATION[1]).item()
        assert loss == pytest.approx(history.validation_loss.min())


def test_the_metric_is_of_the_whole_validation_set():
    net = dropout_net()
    history = fit(net, TRAIN, VALIDATION, metric=lambda x, y: roc_auc_score(y, x), max_epochs=3)
    expected = roc_auc_score(VALIDATION[1], net(VALIDATION[0]).detach())
    assert history.metric[history.best_epoch - 1] == pytest.approx(expected)
    assert history.metric.shape == history.seconds.shape == (3,)


def test_rmse_has_its_value_and_a_finite_gradient_at_zero():
    outputs = torch.tensor([[3.0, 0], [4, 0]], requires_grad=True)
    loss = root_mean_squared_error(outputs, torch.zeros(2))
    assert loss.tolist() == pytest.approx([12.5**0.5, 0])
    assert torch.autograd.grad(loss.sum(), outputs)[0][:, 1].tolist() == [0, 0]
    assert root_mean_squared_error(outputs, torch.zeros(2, 2)).item() == pytest.approx(2.5)
    with pytest.raises(ValueError, match=r"outputs have shape \[2\], but targets have \[2, 1\]"):
        root_mean_squared_error(torch.zeros(2), torch.zeros(2, 1))


@pytest.mark.parametrize(
    ("form", "halvings"),
    [
        (lambda o, s: [o], 0),
        (lambda o, s: ([o], [s]), 3),
        (lambda o, s: [{"optimizer": o, "lr_scheduler": {"scheduler": s, "frequency": 2}}], 1),
        (lambda o, s: ([o], [{"scheduler": s, "interval": "step"}]), 6),
        (lambda o, s: ([o], [ReduceLROnPlateau(o, factor=0.5, patience=0, threshold=0.9)]), 2),
    ],
)
def test_schedules_step_when_lightning_would(form, halvings):
    net = dropout_net()
    optimizer = torch.optim.SGD(net.parameters(), lr=0.01)
    plan = form(optimizer, torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5))
    fit(net, TRAIN, VALIDATION, optimizer=lambda _: plan, max_epochs=3)
    assert optimizer.param_groups[0]["lr"] == 0.01 / 2**halvings


def test_an_optimiser_may_evaluate_a_batch_many_times():
    history = fit(dropout_net(0), TRAIN, optimizer=torch.optim.LBFGS, batch_size=50, max_epochs=2)
    assert history.train_loss[1] < history.train_loss[0] / 2


class TwoInputs(nn.Linear):
    def forward(self, a, b=None):
        a, b = (a["a"], a["b"]) if b is None else (a, b)
        return super().forward(torch.stack([a, b], -1))[:, 0]


@pytest.mark.parametrize("pack", [lambda a, b: (a, b), lambda a, b: {"a": a, "b": b}])
def test_tuples_and_dicts_train_with_another_loss_optimiser_and_schedule(pack):
    with seeded(0):
        net, (a, b) = TwoInputs(2, 1), torch.randn(2, 64)
    optimizer = torch.optim.SGD(net.parameters(), lr=0.3)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.95)
    plan = {"optimizer": optimizer, "lr_scheduler": schedule}
    fit(net, (pack(a, b), 2 * a - b), loss=mse_loss, optimizer=lambda _: plan, max_epochs=10)
    assert net.weight[0].tolist() == pytest.approx([2, -1], abs=0.01)
    assert schedule.get_last_lr() == pytest.approx([0.3 * 0.95**10])


def test_a_diverging_run_stops_and_says_so():
    with pytest.raises(DivergenceError, match=r"diverged: the training loss .* in epoch \d"):
        fit(dropout_net(), TRAIN, loss=mse_loss, optimizer=partial(torch.optim.SGD, lr=1e6))


def test_a_last_step_that_ruins_the_weights_is_reported():
    with pytest.raises(DivergenceError, match="weights that are not finite"):
        fit(
            dropout_net(),
            TRAIN,
            loss=lambda x, _: (x - x).sqrt().mean(),
            batch_size=64,
            max_epochs=1,
        )


def test_a_run_is_silent_and_leaves_nothing_behind(tmp_path, monkeypatch, capfd, caplog):
    monkeypatch.chdir(tmp_path)
    logger = logging.getLogger("lightning.pytorch")
    monkeypatch.setattr(logger, "handlers", [caplog.handler])
    level = logger.level
    with warnings.catch_warnings(record=True, action="always") as caught:
        fit(dropout_net(), TRAIN, VALIDATION, max_epochs=2)
    assert capfd.readouterr() == ("", "")
    assert (caught, caplog.records, list(tmp_path.iterdir())) == ([], [], [])
    assert logger.level == level


def test_a_slurm_job_trains_like_any_other_process(tmp_path, monkeypatch):
    plain, in_job = dropout_net(), dropout_net()
    fit(plain, TRAIN, max_epochs=1)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SLURM_NTASKS", "4")
    (tmp_path / "hpc_ckpt_1.ckpt").write_text("another project's checkpoint")
    fit(in_job, TRAIN, max_epochs=1)
    assert torch.equal(weights(in_job), weights(plain))


def test_progress_reports_each_epoch(capsys):
    fit(dropout_net(), TRAIN, VALIDATION, max_epochs=2, progress=True)
    lines = capsys.readouterr().err.splitlines()
    assert [line.split(":")[0] for line in lines] == ["epoch 1", "epoch 2"]
    assert "validation loss" in lines[0]


def test_progress_is_a_bar_on_a_terminal(capsys, monkeypatch):
    for name, value in {"FORCE_COLOR": "1", "TERM": "xterm", "COLUMNS": "80"}.items():
        monkeypatch.setenv(name, value)
    fit(dropout_net(), TRAIN, VALIDATION, batch_size=10, max_epochs=2, progress=True)
    assert re.search(r"epoch 2/2 .*━.*5/5.* loss 0.\d+, validation loss", capsys.readouterr().err)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            {"train": (TRAIN[0], TRAIN[1][:9])},
            r"train must hold tensors of one length, got \[9, 50",
        ),
        ({"train": (TRAIN[0].numpy(), TRAIN[1])}, "train must hold tensors, got ndarray"),
        ({"validation": (TRAIN[0][:0], TRAIN[1][:0])}, "validation is empty"),
        ({"max_epochs": 0}, "max_epochs must be at least 1"),
        ({"epoch_size": 0}, "epoch_size must be at least 1"),
        ({"average": 1}, "average must be at least 0 and below 1"),
        ({"metric": mse_loss, "validation": None}, "metric needs validation data"),
        ({"device": "gpu"}, "device must be None, 'cpu', 'cuda' or 'cuda:N'"),
        ({"device": "cuda:99"}, r"cuda:99 is needed, but torch finds \d GPU"),
        ({"optimizer": lambda _: None}, "optimizer must return one optimiser"),
        (
            {"loss": lambda x, _: x.mean().expand(2)},
            "first axis of every weight must be the member",
        ),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        fit(dropout_net(), **{"train": TRAIN, "validation": VALIDATION} | arguments)


def test_the_generators_are_put_back_after_an_error():
    before = torch.get_rng_state()
    with pytest.raises(KeyboardInterrupt), seeded(12345):
        raise KeyboardInterrupt
    assert torch.equal(torch.get_rng_state(), before)

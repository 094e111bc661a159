import logging
import random
import warnings
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import mse_loss
from torch.utils.data import TensorDataset

from physio_ext.models.svar_cnn import SVARCNN
from physio_ext.training import DivergenceError, binary_cross_entropy, fit, seeded

ADAM = partial(torch.optim.Adam, lr=0.05)


def noisy_data(n, seed):
    with seeded(seed):
        x = torch.randn(n, 3, 8)
        return x, (x[:, 0].mean(-1) + 0.5 * torch.randn(n) > 0).float()


TRAIN, VALIDATION = noisy_data(50, 1), noisy_data(41, 2)


def dropout_net():
    with seeded(0):
        return nn.Sequential(nn.Flatten(), nn.Dropout(0.2), nn.Linear(24, 1), nn.Flatten(0))


def weights(model):
    return nn.utils.parameters_to_vector(model.parameters()).detach()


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
        (
            {"loss": lambda x, _: x.mean().expand(2)},
            "first axis of every weight must be the member",
        ),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        fit(dropout_net(), **{"train": TRAIN, "validation": VALIDATION} | arguments)

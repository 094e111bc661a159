"""Small problems for the tests of `fit`, which their subprocesses import too."""

import random
import signal
from functools import partial

import numpy as np
import torch
from torch import nn

from physio_ext.training import fit, seeded

ADAM = partial(torch.optim.Adam, lr=0.05)


def noisy_data(n, seed):
    with seeded(seed):
        x = torch.randn(n, 3, 8)
        return x, (x[:, 0].mean(-1) + 0.5 * torch.randn(n) > 0).float()


TRAIN, VALIDATION = noisy_data(50, 1), noisy_data(41, 2)


def dropout_net(dropout=0.2):
    with seeded(0):
        return nn.Sequential(nn.Flatten(), nn.Dropout(dropout), nn.Linear(24, 1), nn.Flatten(0))


def norm_net():
    return nn.Sequential(nn.Flatten(), nn.BatchNorm1d(24), *dropout_net())


def weights(model):
    """The parameters and buffers, as one vector."""
    return torch.cat([x.flatten() for x in model.state_dict().values()])


class Jittered:
    """The training data with noise from every global generator. It calls `stop` at one batch."""

    def __init__(self, stop=None, at=None):
        self.stop, self.at, self.calls = stop, at, 0

    def __len__(self):
        return 50

    def __getitem__(self, rows):
        self.calls += 1
        if self.calls == self.at:
            self.stop()
        noise = torch.randn(()) + np.random.randn() + random.random()  # noqa: NPY002
        return TRAIN[0][rows] + noise / 10, TRAIN[1][rows]

    batch = __getitem__


def interrupt():
    signal.raise_signal(signal.SIGINT)


def scheduled_adam(parameters):
    optimizer = ADAM(parameters)
    decay = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: np.exp(-step / 20))
    return [optimizer], [{"scheduler": decay, "interval": "step"}]


def fit_with_everything(data, path, net=None, **changes):
    """A run in which every part has state, with three steps an epoch."""
    net = norm_net() if net is None else net
    options = {
        "optimizer": scheduled_adam,
        "batch_size": 8,
        "epoch_size": 22,
        "max_epochs": 12,
        "patience": 4,
        "average": 0.5,
        "metric": nn.functional.l1_loss,
    }
    history = fit(net, data, VALIDATION, checkpoint=path, **options | changes)
    return {"weights": weights(net).numpy(), **vars(history)}


def assert_same_run(first, second):
    np.testing.assert_equal(first | {"seconds": None}, second | {"seconds": None})

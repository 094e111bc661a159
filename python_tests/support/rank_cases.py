"""Jobs that the tests run in one process, and on two ranks by giving this file to torchrun."""

import sys
from functools import partial
from pathlib import Path

import numpy as np
import torch

import physio_ext as px
from physio_ext.training import DivergenceError, fit, ranks, root_mean_squared_error, seeded
from training_cases import (
    TRAIN,
    VALIDATION,
    Jittered,
    dropout_net,
    fit_with_everything,
    norm_net,
    weights,
)

SGD = partial(torch.optim.SGD, lr=0.1, momentum=0.5)
SERIES = [np.random.default_rng(n).normal(size=(n, 2)).cumsum(0) for n in (900, 80, 70, 60, 50)]


def trained(net, train=TRAIN, validation=VALIDATION, **options):
    history = fit(net, train, validation, **{"optimizer": SGD, "max_epochs": 2} | options)
    return {"weights": weights(net).numpy(), **vars(history)}


def modes(series, seed=0):
    svar = px.SwitchingVAR(3, 1, max_iter=8, tol=0, dtype="float64", random_state=seed)
    svar.fit(series, distributed=True)
    return {name: value for name, value in vars(svar).items() if name.endswith("_")}


def like_one_process():
    """Jobs whose results must not depend on the number of ranks."""
    x, _ = TRAIN
    with seeded(0):
        members, spare = px.models.SVARCNN(3, 2, 4, n_init=3), dropout_net(0)
        spare.unused = torch.nn.Parameter(torch.ones(2))
        whole = px.models.EndToEndSVARCNN(3, 2, 1, last=4)
    svar = px.SwitchingVAR(2, 1, max_iter=2, tol=0, random_state=0).fit(x.mT)
    metric = torch.nn.functional.l1_loss
    return {
        # Batches of 7 are uneven and leave 1; those of 45 leave 5, and one rank no validation.
        "uneven": trained(dropout_net(0), batch_size=7, max_epochs=30, patience=2, metric=metric),
        "rmse": trained(dropout_net(0), batch_size=45, loss=root_mean_squared_error, average=0.5),
        "members": trained(members, max_epochs=5, patience=1),
        "unused weight": trained(spare),
        "frozen": trained(whole.adopt(svar, x)),
        "fine-tuned": trained(whole.fine_tune()),
        "em": modes(SERIES),
        "em on one series": modes(SERIES[:1]),
    }


def trained_runs(folder):
    """`px.train` without batch norm or dropout, which depend on how a batch is divided."""
    cohort = px.Cohort(folder / "cohort")
    with seeded(0):
        own = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(30, 1))
    found = {}
    for name, model, settings in ("own", own, None), ("svar", "svar-cnn", {"n_modes": 2}):
        out = folder / f"{name} on {ranks.world_size()}"
        run = px.train(cohort, model, out, max_epochs=1, batch_size=256, settings=settings)
        found[name] = run.predictor.score_cohort(cohort)
    return found


def error_of(kind, job):
    try:
        job()
    except kind as error:
        return str(error)


def give_up():
    raise InterruptedError


def on_ranks(folder):
    """Jobs on whose results the ranks must agree."""
    x, y = TRAIN
    with seeded(ranks.rank()):  # rank 0's weights must be the start
        resnet = px.models.create("resnet", "nl", in_channels=3, length=8, n_static=0)
        mvha = px.models.MVHA({"a": 1, "b": 1}, segment_seconds=4, n_segments=2)
    signals = {"a": x[:, 0], "b": x[:, 1]}, y
    spoiled = x.index_fill(0, torch.tensor(3), torch.nan), y
    path = folder / "checkpoint.pt"
    error_of(InterruptedError, lambda: fit_with_everything(Jittered(give_up, at=9), path))
    if ranks.rank() == 0:
        px.SwitchingVAR(2, 1, max_iter=2, tol=0).fit(SERIES)  # must not wait for the other
    return {
        "resnet": trained(resnet, (x[:9], y[:9]), None, batch_size=4, max_epochs=1),
        "mvha": trained(mvha, signals, signals, max_epochs=1),
        "batch norm": trained(norm_net(), batch_size=47, average=0.5, progress=True),
        "checkpoint left": path.exists(),
        "resumed": fit_with_everything(Jittered(), path),
        "uninterrupted": fit_with_everything(Jittered(), None),
        "em without a seed": modes(SERIES, None),
        "errors": [
            error_of(DivergenceError, lambda: trained(dropout_net(), spoiled)),
            error_of(DivergenceError, lambda: trained(dropout_net(), TRAIN, spoiled)),
            error_of(ValueError, lambda: fit_with_everything(Jittered(), path, seed=1)),
            error_of(ValueError, lambda: modes(SERIES[ranks.rank() :])),
        ],
    }


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    ranks.join()
    results = like_one_process() | on_ranks(folder) | {"runs": trained_runs(folder)}
    ranks.barrier()
    torch.save(results, folder / f"{ranks.rank()}.pt")

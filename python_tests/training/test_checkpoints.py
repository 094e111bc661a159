import os
import signal
import subprocess
import sys
from functools import partial

import pytest
import torch

from physio_ext.training import checkpoints, root_mean_squared_error
from training_cases import (
    TRAIN,
    Jittered,
    assert_same_run,
    dropout_net,
    fit_with_everything,
    interrupt,
)


@pytest.fixture(scope="module")
def uninterrupted():
    return fit_with_everything(Jittered(), None)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run" / "checkpoint.pt"


@pytest.mark.parametrize("seconds_apart", [0, 1e9])
def test_ctrl_c_raises_and_the_run_resumes_exactly(seconds_apart, path, uninterrupted, monkeypatch):
    monkeypatch.setattr(checkpoints, "_LEAST_SECONDS_APART", seconds_apart)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            fit_with_everything(Jittered(interrupt, at=15), path)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, handler)
    data = Jittered()
    resumed = fit_with_everything(data, path)
    assert_same_run(resumed, uninterrupted)
    saved_epochs = 1 if seconds_apart else 4
    assert data.calls == 1 + 3 * (len(resumed["seconds"]) - saved_epochs)


def test_a_killed_run_resumes_exactly(path, uninterrupted, tmp_path, checkout):
    program = (
        "import signal, sys; sys.path.append(sys.argv[1]); from training_cases import *; "
        "fit_with_everything(Jittered(lambda: signal.raise_signal(9), at=15), sys.argv[2])"
    )
    command = [sys.executable, "-c", program, checkout / "python_tests" / "support", path]
    assert subprocess.run(command, cwd=tmp_path).returncode == -signal.SIGKILL
    assert path.exists()
    assert_same_run(fit_with_everything(Jittered(), path), uninterrupted)


def test_a_finished_run_is_read_back_without_training(path):
    first, data = fit_with_everything(Jittered(), path), Jittered()
    second = fit_with_everything(data, path)
    assert_same_run(first, second)
    assert (first["seconds"].tolist(), data.calls) == (second["seconds"].tolist(), 1)
    assert os.listdir(path.parent) == [path.name]


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"seed": 1, "batch_size": 9}, "batch_size, seed"),
        ({"net": dropout_net(0.3)}, "model"),
        ({"optimizer": partial(torch.optim.Adam, lr=0.1)}, "optimizer"),
        ({"loss": root_mean_squared_error}, "loss"),
        ({"data": (TRAIN[0], 1 - TRAIN[1])}, "train"),
    ],
)
def test_another_runs_checkpoint_is_refused(change, named, path):
    def run(**changes):
        usual = {"data": TRAIN, "net": dropout_net(), "optimizer": torch.optim.Adam}
        fit_with_everything(path=path, max_epochs=1, **usual | changes)

    run()
    with pytest.raises(ValueError, match=f"from a run that differs in {named}; delete it"):
        run(**change)


def flip_a_weight(path):
    saved = torch.load(path, weights_only=True)["state"]["loop"]["model"]["4.weight"]
    path.write_bytes(path.read_bytes().replace(saved.numpy().tobytes(), (-saved).numpy().tobytes()))


@pytest.mark.parametrize(
    "damage",
    [
        flip_a_weight,
        lambda path: path.write_bytes(path.read_bytes()[:-100]),
        lambda path: torch.save(dropout_net().state_dict(), path),
        lambda path: torch.save(dropout_net(), path),
    ],
)
def test_a_damaged_checkpoint_is_an_error_and_is_left_alone(damage, path):
    fit_with_everything(TRAIN, path, max_epochs=1)
    damage(path)
    content = path.read_bytes()
    with pytest.raises(ValueError, match=r"checkpoint\.pt is damaged or is not a checkpoint"):
        fit_with_everything(TRAIN, path, max_epochs=1)
    assert path.read_bytes() == content

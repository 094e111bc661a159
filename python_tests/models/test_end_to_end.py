from functools import partial

import numpy as np
import pytest
import safetensors.torch
import torch
from sklearn.exceptions import NotFittedError

from physio_ext.models import EndToEndSVARCNN, SwitchingVAR
from physio_ext.training import DivergenceError, fit, seeded

with seeded(0):
    TARGETS = (torch.arange(64) % 2).float()
    # Two channels in unlike units, whose last steps are a little noisier in one class.
    Y = torch.randn(64, 2, 30) * torch.tensor([[50.0], [0.1]])
    Y[:, :, 15:] *= 1 + TARGETS[:, None, None] / 2
    Y = Y.cumsum(2)
    Y[::5, 0, 7:10] = torch.nan
    STATIC = torch.randn(64, 4)


def estimator(intercepts=False):
    return SwitchingVAR(3, 2, fit_intercept=intercepts, max_iter=5, tol=0, random_state=0).fit(Y.mT)


def network(**settings):
    with seeded(0):
        return EndToEndSVARCNN(2, 3, 2, **{"last": 15} | settings)


@pytest.mark.parametrize(("fitted", "held"), [(False, False), (False, True), (True, True)])
def test_its_marginals_are_the_estimators(fitted, held):
    svar = estimator(fitted)
    net = network(intercepts=held).adopt(svar, Y.numpy())
    np.testing.assert_allclose(net.marginals(Y).mT, svar.predict_proba(Y.mT), atol=1e-4)


def test_the_cnn_reads_the_last_marginals_standardised():
    net, seen = network().adopt(estimator(), Y), []
    net.cnn.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs))
    assert net(Y).shape == (64,)
    recent = net.marginals(Y)[..., 15:]
    sd, mean = torch.std_mean(recent, (0, 2), correction=0, keepdim=True)
    torch.testing.assert_close(seen[0], (recent - mean) / sd)


def test_it_loads_from_sizes_and_safetensors():
    net, blank = (network(n_static=4, intercepts=True) for _ in range(2))
    fit(net.adopt(estimator(True), Y), ((Y, STATIC), TARGETS), max_epochs=1)
    blank.load_state_dict(safetensors.torch.load(safetensors.torch.save(net.state_dict())))
    assert torch.equal(blank(Y, STATIC), net(Y, STATIC))
    torch.testing.assert_close(net(Y, STATIC) - net(Y, 0 * STATIC), STATIC @ net.static_weight)


def test_a_window_without_signal_has_a_score():
    net = network(n_static=4).adopt(estimator(), Y)
    assert net(Y * torch.nan, STATIC * torch.nan).isfinite().all()


def test_only_fine_tuning_moves_the_modes_and_it_lowers_the_loss():
    losses = {}
    for tuned in False, True:
        net = network(intercepts=True).adopt(estimator(True), Y).fine_tune(tuned)
        before = [parameter.clone() for parameter in net.svar.parameters()]
        adam = partial(torch.optim.Adam, lr=0.01)
        losses[tuned] = fit(net, (Y, TARGETS), optimizer=adam, max_epochs=15).train_loss[-1]
        assert list(map(torch.equal, before, net.svar.parameters())) == [not tuned] * 5
        assert net.marginals(Y).requires_grad == tuned
    assert losses[True] < 0.8 * losses[False]


@pytest.mark.parametrize("rate", [1e3, 1e30])
def test_fine_tuning_that_diverges_says_so(rate):
    net = network().adopt(estimator(), Y).fine_tune()
    with pytest.raises(DivergenceError):
        fit(
            net,
            (Y, TARGETS),
            loss=torch.nn.functional.mse_loss,
            optimizer=partial(torch.optim.SGD, lr=rate),
        )


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="last must be at least 1, got 0"):
        network(last=0)
    with pytest.raises(ValueError, match=r"y must be \[B, 2, L\], got \[64, 30, 2\]"):
        network()(Y.mT)
    with pytest.raises(ValueError, match=r"static must be \[64, 4\], got None"):
        network(n_static=4)(Y)
    with pytest.raises(ValueError, match=r"are \[3, 2, 2\], but the network's are \[20, 3, 1\]"):
        EndToEndSVARCNN().adopt(estimator(), Y)
    with pytest.raises(ValueError, match="build the network with intercepts=True"):
        network().adopt(estimator(True), Y)
    with pytest.raises(NotFittedError):
        network().adopt(SwitchingVAR(), Y)

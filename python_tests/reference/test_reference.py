"""The references against things that share no code with them."""

from itertools import pairwise, product

import numpy as np
import pytest
import torch
from hmmlearn.hmm import GaussianHMM
from scipy.stats import multivariate_normal

from kernel_cases import Case
from physio_ext import reference


def enumerate_paths(log_emission, transition, initial):
    steps, modes = log_emission.shape
    paths = np.array(list(product(range(modes), repeat=steps)))
    weights = initial[paths[:, 0]] * np.exp(log_emission[np.arange(steps), paths].sum(1))
    weights *= transition[paths[:, :-1], paths[:, 1:]].prod(1)
    marginals, counts = np.zeros((steps, modes)), np.zeros((modes, modes))
    for path, share in zip(paths, weights / weights.sum(), strict=True):
        marginals[np.arange(steps), path] += share
        for move in pairwise(path):
            counts[move] += share
    return marginals, np.log(weights.sum()), counts, paths[weights.argmax()], np.log(weights.max())


@pytest.mark.parametrize("forbidden", [False, True])
def test_chain_equals_a_sum_over_every_path(forbidden):
    arguments = Case(5, 6, 3, ragged=True).chain()
    arguments["log_emission"][1, 2] = torch.nan
    if forbidden:
        arguments["transition"][0] = torch.tensor([0.5, 0.5, 0])
        arguments["initial"] = torch.tensor([1.0, 0, 0]).double()
    smoothed = reference.forward_backward(**arguments)
    filtered = reference.forward_filter(**arguments)
    decoded = reference.viterbi(**arguments)

    chain = arguments["transition"].numpy(), arguments["initial"].numpy()
    for b, length in enumerate(arguments["lengths"]):
        logs = arguments["log_emission"][b, :length].nan_to_num(0).numpy()
        marginals, log_likelihood, counts, path, best = enumerate_paths(logs, *chain)
        so_far = [enumerate_paths(logs[: t + 1], *chain)[0][t] for t in range(length)]
        np.testing.assert_allclose(smoothed.marginals[b, :length], marginals, atol=1e-12)
        np.testing.assert_allclose(smoothed.transition_counts[b], counts, atol=1e-12)
        np.testing.assert_allclose(filtered.marginals[b, :length], so_far, atol=1e-12)
        assert smoothed.log_likelihood[b] == pytest.approx(log_likelihood)
        assert filtered.log_likelihood[b] == pytest.approx(log_likelihood)
        assert decoded.path[b].tolist() == [*path, *[-1] * (6 - length)]
        assert decoded.log_probability[b] == pytest.approx(best)
        assert not smoothed.marginals[b, length:].any()
        assert not filtered.marginals[b, length:].any()


def test_without_lags_it_is_hmmlearns_gaussian_model():
    arguments = Case(1, 200, 4, 2, lags=0, intercepts=True).svar()
    model = GaussianHMM(4, "full")
    model.startprob_, model.transmat_ = arguments["initial"], arguments["transition"]
    model.means_, model.covars_ = arguments["intercepts"].numpy(), arguments["covariances"].numpy()
    y = arguments["y"][0].numpy()

    posterior, decoded = reference.svar_posterior(**arguments), reference.svar_viterbi(**arguments)
    np.testing.assert_allclose(posterior.marginals[0], model.predict_proba(y), atol=1e-10)
    assert posterior.log_likelihood.item() == pytest.approx(model.score(y), rel=1e-12)
    assert decoded.log_probability.item() == pytest.approx(model.decode(y)[0], rel=1e-12)
    assert decoded.path[0].tolist() == model.predict(y).tolist()


def test_emissions_and_moments_follow_the_lag_convention():
    arguments = Case(1, 12, 2, 2, lags=2, intercepts=True).svar()
    arguments["y"][0, 6, 1] = torch.nan
    y, a, q, c = (arguments[n] for n in ("y", "coefficients", "covariances", "intercepts"))
    logs = reference.svar_log_emission(y, a, q, intercepts=c)[0]
    marginals = reference.svar_posterior(**arguments).marginals[0]

    y, moments = y[0], torch.zeros(2, 7, 7).double()
    assert not logs[[0, 1, 6, 7, 8]].any()
    for t, k in product([2, 3, 4, 5, 9, 10, 11], range(2)):
        mean = c[k] + a[k, 0] @ y[t - 1] + a[k, 1] @ y[t - 2]
        assert logs[t, k] == pytest.approx(multivariate_normal(mean, q[k]).logpdf(y[t]))
        x = torch.cat([y[t] - y[t - 1], y[t - 1] - y[t - 2], y[t - 2], torch.ones(1)])
        moments[k] += marginals[t, k] * x.outer(x)
    torch.testing.assert_close(reference.svar_statistics(**arguments).moments, moments)

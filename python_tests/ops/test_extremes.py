"""Inputs on which a scaled recursion underflows, or float32 loses the answer."""

import numpy as np
import pytest
import torch

from kernel_cases import DTYPES, Case, assert_accurate, cast, drawer, gradients, unless_emulated
from physio_ext import ops, reference

pytestmark = [pytest.mark.parametrize("dtype", DTYPES, ids=str), pytest.mark.usefixtures("isa")]
BATCHES = pytest.mark.parametrize("batch", [1, unless_emulated(17)])  # one for each CPU layout


def assert_close_to_float64(names, arguments, tolerance=2e-4):
    """Values and, for the first operator, gradients agree with the float64 reference."""
    exact = cast(arguments, torch.float64)
    tolerance = tolerance if arguments["initial"].dtype == torch.float32 else 1e-8
    pairs = [(getattr(ops, n)(**arguments), getattr(reference, n)(**exact)) for n in names]
    smoothers = getattr(ops, names[0]), getattr(reference, names[0])
    for outputs in (0, 1), (0, 1, 2):
        found, expected = map(gradients, smoothers, (arguments, exact), (outputs, outputs))
        # A probability's gradient is compared as its logarithm's, which cannot overflow.
        given = [(n, x) for n, x in exact.items() if x is not None]
        factors = [x if n in ("transition", "initial") else 1 for n, x in given]
        pairs.append([[g * f for g, f in zip(s, factors, strict=True)] for s in (found, expected)])
    for results, expectations in pairs:
        for found, expected in zip(results, expectations, strict=True):
            size = expected.double().nan_to_num(neginf=0).abs().max().clamp(min=1).item()
            torch.testing.assert_close(
                found.double(), expected.double(), rtol=0, atol=tolerance * size
            )


SVAR = ["svar_posterior", "svar_filter", "svar_statistics", "svar_viterbi"]
CHAIN = ["forward_backward", "forward_filter", "viterbi"]


@BATCHES
@pytest.mark.parametrize("sigmas", [50, 5000])
@pytest.mark.gpu
def test_a_spike(batch, sigmas, dtype):
    arguments = Case(batch, 50, 5).svar(dtype)
    arguments["y"][0, 20] = sigmas * arguments["covariances"].max().sqrt()
    assert_close_to_float64(SVAR, arguments)


@BATCHES
@pytest.mark.parametrize("advantage", [60, 95, 720, 1250, 1e9])
@pytest.mark.gpu
def test_a_zero_transition_forbids_the_best_fitting_mode(batch, advantage, dtype):
    arguments = Case(batch, 40, 3).chain(dtype)
    arguments["transition"] = torch.tensor(
        [[0.75, 0.25, 0], [0.5, 0.5, 0], [0, 0.5, 0.5]], dtype=dtype
    )
    arguments["initial"] = torch.tensor([0.5, 0.5, 0], dtype=dtype)
    arguments["log_emission"][0, 15:18, :2] -= advantage
    assert not ops.forward_backward(**arguments).marginals[..., 2].any()
    if advantage < 1e9:
        assert_close_to_float64(CHAIN, arguments)
    else:  # beyond what log space resolves even in float64, but every step still makes one move
        posterior = ops.forward_backward(**arguments)
        assert posterior.transition_counts[0].sum().item() == pytest.approx(39, rel=1e-5)
        assert posterior.log_likelihood[0].item() == pytest.approx(-3e9, rel=1e-5)


@BATCHES
@pytest.mark.parametrize("rate", [2, 4, 30])
@pytest.mark.gpu
def test_a_mode_that_fell_below_the_smallest_float_can_still_win(batch, rate, dtype):
    logs = torch.zeros(batch, 90, 2, dtype=dtype)
    logs[0, :40, 1] = logs[0, 40:, 0] = -rate
    chain = {"transition": torch.eye(2, dtype=dtype), "initial": torch.full((2,), 0.5, dtype=dtype)}
    assert ops.forward_backward(logs, **chain).marginals[0, :, 1].min() > 0.999
    assert_close_to_float64(CHAIN, {"log_emission": logs, **chain})


@BATCHES
@pytest.mark.gpu
def test_denormal_probabilities_count(batch, dtype):
    arguments = Case(batch, 30, 2).chain(dtype)
    denormal = torch.finfo(dtype).tiny / 1024
    arguments["transition"] = torch.tensor([[1, denormal], [denormal, 1]], dtype=dtype)
    arguments["log_emission"][0, :15, 1] = arguments["log_emission"][0, 15:, 0] = -200
    assert ops.forward_backward(**arguments).transition_counts[0, 0, 1] == pytest.approx(1)
    for name in CHAIN:
        assert_accurate(getattr(ops, name), getattr(reference, name), arguments)
    assert arguments["transition"][0, 1] * 2 > 0, "the kernel left denormals switched off"


@BATCHES
@pytest.mark.gpu
def test_a_mode_that_is_ruled_out_has_probability_zero(batch, dtype):
    arguments = Case(batch, 40, 3).chain(dtype)
    arguments["log_emission"][0, 5:, 1] = -torch.inf
    for function in ops.forward_backward, ops.forward_filter:
        assert not function(**arguments).marginals[0, 5:, 1].any()


@pytest.mark.parametrize("seed", [s if s % 3 == 2 else unless_emulated(s) for s in range(12)])
@pytest.mark.gpu
def test_random_sparse_chains_with_strong_evidence(seed, dtype):
    modes, draw = 2 + seed, drawer(seed)
    allowed = (draw(modes, modes) > 0.5) | torch.eye(modes, dtype=torch.bool)
    transition = (draw(modes, modes) * 8).masked_fill(~allowed, -torch.inf).softmax(1)
    arguments = Case(17, 45, modes).chain()
    logs = (draw(17, 45, modes) * 2 ** (seed / 2)).masked_fill(
        draw(17, 45, modes) > 1.7, -torch.inf
    )
    arguments |= {"log_emission": logs, "transition": transition}
    assert_close_to_float64(CHAIN[:2], cast(cast(arguments, torch.float32), dtype))


@pytest.mark.gpu
def test_a_left_to_right_chain_of_many_modes(dtype):
    arguments = Case(2, 12, 35).chain(dtype)
    moves = torch.ones(35, 35, dtype=dtype).triu().tril(1)
    arguments["transition"] = moves / moves.sum(1, keepdim=True)
    arguments["initial"] = torch.eye(35, dtype=dtype)[27]
    assert_close_to_float64(CHAIN, arguments)


@BATCHES
@pytest.mark.parametrize("level", [0, 80, 10_000])
@pytest.mark.gpu
def test_a_flat_stretch_on_any_level(batch, level, dtype):
    y = level + drawer(0)(batch, 120, 1).cumsum(1)
    y[:, 30:90] = y[:, 30:31]
    arguments = Case(batch, 120, 2).svar(dtype) | {
        "y": y.to(dtype),
        "coefficients": torch.tensor([[1, 0, 0], [1.25, -0.5, 0.25]], dtype=dtype)[..., None, None],
        "covariances": torch.tensor([1e-6, 1], dtype=dtype)[:, None, None],
    }
    assert ops.svar_posterior(**arguments).marginals[:, 35:89, 0].min() > 0.99
    assert_close_to_float64(SVAR, arguments, tolerance=2e-4)


@pytest.mark.parametrize("cause", ["emission", "transition"])
@pytest.mark.gpu
def test_an_impossible_sequence_does_not_poison_its_neighbours(cause, dtype):
    arguments = Case(17, 40, 3).chain(dtype)
    arguments["transition"][0] = torch.tensor([0.5, 0.5, 0])
    if cause == "emission":
        arguments["log_emission"][5, 20] = -torch.inf
    else:
        arguments["log_emission"][5, 20, 1:] = arguments["log_emission"][5, 21, :2] = -torch.inf
    posterior = ops.forward_backward(**arguments)
    assert posterior.log_likelihood.isfinite().tolist() == [b != 5 for b in range(17)]
    assert posterior.log_likelihood[5] == -torch.inf
    assert not posterior.marginals[5].any()
    assert not posterior.transition_counts[5].any()
    assert (ops.viterbi(**arguments).path[5] == -1).all()
    assert_close_to_float64(CHAIN, arguments)


@pytest.mark.gpu
def test_an_overflowing_sample_leaves_the_others_statistics_and_gradients_finite(dtype):
    arguments = Case(17, 40, 3).svar(dtype)
    others = ops.svar_statistics(**arguments | {"y": arguments["y"][1:]})
    arguments["y"][0, 20] = torch.finfo(dtype).max / 2
    statistics = ops.svar_statistics(**arguments)
    assert statistics.log_likelihood[0] == -torch.inf
    torch.testing.assert_close(statistics[1:], others[1:], rtol=1e-4, atol=1e-4)
    assert all(g.isfinite().all() for g in gradients(ops.svar_posterior, arguments))


@pytest.mark.parametrize("size", [1e-30, 1e30])
@pytest.mark.gpu
def test_gradients_scale_with_the_loss(size, dtype):
    arguments = Case(9, 40, 3).chain(dtype)
    logs = arguments["log_emission"].requires_grad_()
    marginals = ops.forward_backward(**arguments).marginals
    weights = drawer(0)(9, 40, 3).to(dtype)
    unit, scaled = (
        torch.autograd.grad(marginals, logs, weights * s, retain_graph=True)[0] for s in (1, size)
    )
    torch.testing.assert_close(scaled / size, unit)


def hmmlearn_chain(modes):
    """hmmlearn's float64 log-space recursion, on log-densities. A GPU host may lack it."""

    class Given(pytest.importorskip("hmmlearn.base").BaseHMM):
        def _compute_log_likelihood(self, logs):
            return logs

    return Given(modes)


@pytest.mark.parametrize(
    ("batch", "steps"),
    [(1, 1_000_000), (16, 100_000), pytest.param(1, 10_000, marks=pytest.mark.gpu_only)],
)
def test_long_sequences_do_not_drift(batch, steps, dtype):
    arguments = Case(batch, steps, 3).svar(dtype)
    arguments["y"][:, steps // 2 : steps // 2 + 50_000] = 0.25
    exact = cast(arguments, torch.float64)
    logs = reference.svar_log_emission(exact["y"][:1], exact["coefficients"], exact["covariances"])
    model = hmmlearn_chain(3)
    model.startprob_, model.transmat_ = exact["initial"].numpy(), exact["transition"].numpy()
    log_likelihood, marginals = model.score_samples(logs[0].numpy())

    posterior = ops.svar_posterior(**arguments)
    assert np.abs(posterior.marginals[0].numpy() - marginals).max() < 2e-5
    assert posterior.log_likelihood[0].item() == pytest.approx(log_likelihood, rel=1e-6)
    np.testing.assert_allclose(posterior.transition_counts[0].sum(1), marginals[:-1].sum(0), 1e-5)
    assert (
        ops.svar_viterbi(**arguments).path[0].numpy() != model.predict(logs[0].numpy())
    ).sum() < 20

    # Far from the cut, a short piece must have the whole sequence's gradient.
    def gradient(y):
        y = y.clone().requires_grad_()
        ops.svar_posterior(**arguments | {"y": y}).marginals[..., 0].sum().backward()
        return y.grad[0, :500]

    whole, piece = gradient(arguments["y"]), gradient(arguments["y"][:, :1000])
    torch.testing.assert_close(whole, piece, rtol=1e-4, atol=1e-4)

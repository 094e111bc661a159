"""The chain and switching VAR kernels against their float64 references."""

from functools import partial

import pytest
import torch
from torch.autograd import forward_ad

from kernel_cases import (
    CASES,
    DTYPES,
    SMALL,
    Case,
    assert_accurate,
    check_operators,
    gradients,
    is_float,
    threads,
    unless_emulated,
)
from physio_ext import ops, reference

SMOOTHERS = ["forward_backward", "svar_posterior"]
OTHERS = ["forward_filter", "viterbi", "svar_filter", "svar_viterbi", "svar_statistics"]
EVERY_CASE = pytest.mark.parametrize(
    "case", [unless_emulated(c) if max(c.batch, c.steps) > 500 else c for c in CASES], ids=str
)


def gradients_of(function, outputs):
    return lambda **arguments: gradients(function, arguments, outputs)


def arguments_for(name, case, dtype=torch.float64):
    return case.svar(dtype) if name.startswith("svar") else case.chain(dtype)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@EVERY_CASE
@pytest.mark.gpu
def test_values_equal_the_reference(case, dtype, isa):
    for name in SMOOTHERS + OTHERS:
        arguments = arguments_for(name, case, dtype)
        assert_accurate(getattr(ops, name), getattr(reference, name), arguments)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@EVERY_CASE
@pytest.mark.parametrize("name", SMOOTHERS)
@pytest.mark.gpu
def test_gradients_equal_the_reference(name, case, dtype, isa):
    # The likelihood alone, the marginals too and the counts too each take their own route.
    for outputs in (1,), (0, 1), (0, 1, 2):
        native, plain = (gradients_of(getattr(m, name), outputs) for m in (ops, reference))
        assert_accurate(native, plain, arguments_for(name, case, dtype), floor=512)


@pytest.mark.parametrize("case", SMALL, ids=str)
@pytest.mark.parametrize("name", SMOOTHERS)
@pytest.mark.gpu
def test_gradcheck(name, case, isa):
    arguments = arguments_for(name, case)
    names = [n for n, x in arguments.items() if is_float(x)]

    def function(*tensors):
        return getattr(ops, name)(**{**arguments, **dict(zip(names, tensors, strict=True))})

    assert torch.autograd.gradcheck(function, [arguments[n].requires_grad_() for n in names])


def test_opcheck():
    # No NaN here: opcheck compares arguments before and after for equality.
    case = SMALL[-1]._replace(gaps=False)

    def call():
        for name in OTHERS:
            getattr(ops, name)(**arguments_for(name, case))
        for name in SMOOTHERS:
            gradients(getattr(ops, name), arguments_for(name, case))
        arguments = case.svar()
        gradients(partial(ops.svar_posterior, arguments.pop("y")), arguments)

    backward = {"forward_backward_backward", "svar_backward", "svar_backward_with_y"}
    assert check_operators(call) == {*SMOOTHERS, *OTHERS, *backward}


@pytest.mark.parametrize("name", SMOOTHERS)
def test_compiles_without_a_graph_break(name):
    arguments, function = arguments_for(name, SMALL[-1]), getattr(ops, name)
    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(gradients(compiled, arguments), gradients(function, arguments))


def test_results_do_not_depend_on_the_number_of_threads():
    arguments = Case(700, 50, 5, ragged=True).svar(torch.float32)
    results = []
    for count in 1, 3:
        with threads(count):
            results.append(
                [*ops.svar_statistics(**arguments), *gradients(ops.svar_posterior, arguments)]
            )
    torch.testing.assert_close(*results, rtol=0, atol=0)


@pytest.mark.parametrize("name", SMOOTHERS)
@pytest.mark.gpu
def test_what_lies_past_a_length_is_never_read(name, isa):
    arguments = arguments_for(name, Case(20, 40, 3, ragged=True))
    function = getattr(ops, name)
    before = *function(**arguments), *gradients(function, arguments)
    next(iter(arguments.values()))[torch.arange(40) >= arguments["lengths"][:, None]] = torch.inf
    after = *function(**arguments), *gradients(function, arguments)
    torch.testing.assert_close(after, before, rtol=0, atol=0)


@pytest.mark.gpu
def test_the_filter_ignores_the_future():
    arguments = Case(9, 60, 4).svar()
    before = ops.svar_filter(**arguments).marginals
    arguments["y"][:, 30:] += 5
    assert torch.equal(ops.svar_filter(**arguments).marginals[:, :30], before[:, :30])


@pytest.mark.parametrize("name", SMOOTHERS)
@pytest.mark.gpu
def test_an_empty_batch_gives_empty_results_and_zero_gradients(name):
    arguments = arguments_for(name, Case(0, 5, 3))
    assert getattr(ops, name)(**arguments).marginals.shape == (0, 5, 3)
    assert not any(gradient.any() for gradient in gradients(getattr(ops, name), arguments))


@pytest.mark.gpu_only
def test_a_batch_of_several_slices_gives_the_reference_values_and_gradients():
    # More sequences than a slice holds, or than there are blocks. Some need wide numbers.
    arguments = Case(4100, 3, 2, lags=1, ragged=True).svar()
    arguments["transition"] = torch.tensor([[1, 0], [0.5, 0.5]], dtype=torch.float64)
    arguments["y"][::9, 1] = 100
    assert_accurate(ops.svar_statistics, reference.svar_statistics, arguments)
    assert_accurate(ops.svar_viterbi, reference.svar_viterbi, arguments)
    native, plain = (gradients_of(m.svar_posterior, (0, 1, 2)) for m in (ops, reference))
    assert_accurate(native, plain, arguments, floor=512)


def test_autocast_runs_in_float32():
    arguments = Case(2, 9, 3).chain(torch.float32)
    logs = arguments.pop("log_emission").bfloat16()
    with torch.autocast("cpu"):
        found = ops.forward_backward(logs, **arguments)
    torch.testing.assert_close(found, ops.forward_backward(logs.float(), **arguments))


def test_a_missing_derivative_raises_and_the_reference_backend_has_it():
    arguments = Case(2, 9, 3).chain()
    logs = arguments["log_emission"].requires_grad_()

    def second_derivative():
        loss = ops.forward_backward(**arguments).marginals.square().sum()
        (gradient,) = torch.autograd.grad(loss, logs, create_graph=True)
        return torch.autograd.grad(gradient.square().sum(), logs)[0]

    with pytest.raises(NotImplementedError, match="forward_backward_backward kernel has no deriv"):
        second_derivative()
    with pytest.raises(NotImplementedError, match="forward_filter kernel has no derivative"):
        gradients(ops.forward_filter, arguments)
    with ops.backend("reference"):
        assert second_derivative().abs().sum() > 0


def test_function_transforms_and_forward_mode_get_true_derivatives():
    arguments = Case(2, 9, 3).chain()
    logs = arguments.pop("log_emission")
    marginals = ops.forward_backward(logs, **arguments).marginals

    def total(logs):
        return ops.forward_backward(logs, **arguments).log_likelihood.sum()

    torch.testing.assert_close(torch.func.grad(total)(logs), marginals)
    with forward_ad.dual_level():
        slope = forward_ad.unpack_dual(total(forward_ad.make_dual(logs, logs.clone()))).tangent
    torch.testing.assert_close(slope, (marginals * logs).sum())

"""What holds for every kernel under the attention networks."""

from functools import partial

import pytest
import torch

import physio_ext as px
from kernel_cases import (
    DTYPES,
    assert_accurate,
    check_operators,
    gradients,
    is_float,
    threads,
    with_gradients,
)
from network_calls import CASES, SMALL, parameters


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("call", parameters(CASES))
def test_values_and_gradients_are_about_as_accurate_as_torchs(call, dtype, isa):
    native, reference = with_gradients(call.native), with_gradients(call.reference)
    times = 5 if call.name == "conv1d" else 2
    assert_accurate(native, reference, call.arguments(dtype), floor=16, times=times)


@pytest.mark.parametrize("call", parameters(SMALL))
def test_gradcheck(call):
    arguments = call.arguments()
    names = [name for name in arguments if is_float(arguments[name])]

    def function(*tensors):
        return call.native(**arguments | dict(zip(names, tensors, strict=True)))[0]

    assert torch.autograd.gradcheck(function, [arguments[n].requires_grad_() for n in names])


@pytest.mark.parametrize("call", parameters(SMALL))
def test_opcheck(call):
    run = partial(gradients, call.native, call.arguments(torch.float32))
    assert check_operators(run) == {call.name, f"{call.name}_backward"}


@pytest.mark.parametrize("call", CASES, ids=str)
def test_results_do_not_depend_on_the_threads(call):
    results = []
    for count in 1, 3:
        with threads(count):
            results.append(with_gradients(call.native)(**call.arguments(torch.float32)))
    assert all(map(torch.equal, *results))


@pytest.mark.parametrize("call", parameters(SMALL))
def test_an_empty_batch_gives_zero_gradients(call):
    arguments = call.arguments()
    for name in {"x", "residual", "q", "k", "v"} & set(arguments):
        arguments[name] = arguments[name][:0]
    if call.name == "batch_norm":
        arguments["training"] = False
    output, *found = with_gradients(call.native)(**arguments)
    assert output.shape == (0, *call.reference(**call.arguments())[0].shape[1:])
    assert not any(gradient.any() for gradient in found)


@pytest.mark.parametrize("call", parameters(SMALL))
def test_a_second_derivative_raises(call):
    arguments = call.arguments()
    first = next(iter(arguments.values())).requires_grad_()
    output = call.native(**arguments)[0]
    (gradient,) = torch.autograd.grad(output.square().sum(), first, create_graph=True)
    with pytest.raises(NotImplementedError, match="no derivative"):
        gradient.sum().backward()


@pytest.mark.parametrize("call", parameters(SMALL))
def test_nan_reaches_its_own_sample_alone(call, isa):
    if call.options.get("training"):
        call = call._replace(options=call.options | {"training": False})
    for name in {"x", "q", "k", "v"} & set(call.shapes):
        arguments = call.arguments(torch.float32)
        arguments[name][0, 0, 0] = torch.nan
        found, expected = call.native(**arguments)[0], call.reference(**arguments)[0]
        assert found[0].isnan().any()
        assert found[expected.isnan()].isnan().all()
        torch.testing.assert_close(found[1:], expected[1:])


@pytest.mark.parametrize("call", SMALL, ids=str)
def test_a_mismatched_argument_is_named(call):
    arguments = call.arguments()
    for name in list(call.shapes)[1:]:
        with pytest.raises(ValueError, match=f"{name} must have shape"):
            px_call(call, arguments | {name: arguments[name][None]})
        with pytest.raises(TypeError, match=r"must be torch\.float64"):
            px_call(call, arguments | {name: arguments[name].float()})
    first = next(iter(arguments))
    with pytest.raises(TypeError, match=f"{first} must be float32 or float64"):
        px_call(call, arguments | {first: arguments[first].long()})


def px_call(call, arguments):
    return getattr(px.ops, call.name)(**call._state(call.arguments()), **arguments)


@pytest.mark.parametrize("inference", [False, True])
def test_a_plain_call_skips_the_dispatcher(inference, monkeypatch):
    monkeypatch.setattr(torch._ops.OpOverload, "__call__", None)
    with torch.inference_mode(inference):
        assert px.ops.max_pool1d(torch.arange(4.0).view(1, 1, 4), 2, 2).tolist() == [[[1, 3]]]


def test_torchs_lazy_zeros_and_negations_are_read_as_their_values():
    x = torch.randn(1, 2, 6, requires_grad=True)
    px.ops.max_pool1d(x, 2, 2).sgn().sum().backward()  # sgn's gradient has no storage
    assert not x.grad.any()
    negated = torch.complex(x, x).detach().conj().imag
    assert torch.equal(px.ops.max_pool1d(negated, 2, 2), px.reference.max_pool1d(-x, 2, 2))

"""Bad input raises an error that names the argument."""

import os
import subprocess
import sys
import threading

import pytest
import torch

from kernel_cases import Case, gradients
from physio_ext import ops
from physio_ext.ops.backends import uses_reference


def put(value, index=0):
    def change(tensor):
        tensor.view(-1)[index] = value
        return tensor

    return change


BAD_CHAIN = [
    ("transition", lambda x: x[:2], ValueError, r"transition must have shape \[3, 3\]"),
    ("transition", lambda x: x.float(), TypeError, "transition must be torch.float64"),
    ("transition", lambda x: x.to("meta"), ValueError, "transition is on meta"),
    ("transition", lambda x: x.numpy(), TypeError, "transition must be a torch.Tensor"),
    ("transition", put(2, 4), ValueError, "row 1 of transition must hold probabilities that sum"),
    ("transition", put(-0.1), ValueError, "row 0 of transition must hold probabilities, but"),
    ("transition", put(torch.nan), ValueError, "row 0 of transition"),
    ("transition", put(torch.inf), ValueError, "row 0 of transition"),
    ("initial", lambda x: x[None], ValueError, r"initial must have shape \[3\]"),
    ("initial", lambda x: x * 2, ValueError, "initial must hold probabilities that sum to 1"),
    ("lengths", lambda _: [9, 0], ValueError, r"between 1 and 9, but lengths\[1\] is 0"),
    ("lengths", lambda _: [10, 9], ValueError, r"lengths\[0\] is 10"),
    ("lengths", lambda _: [9], ValueError, r"lengths must have shape \[2\]"),
    ("lengths", lambda _: [9.0, 9.0], TypeError, "lengths must hold integers"),
    ("lengths", lambda _: "99", TypeError, "lengths must hold one integer"),
]
BAD_EMISSIONS = [
    ("log_emission", lambda x: x[0], ValueError, r"log_emission must have shape \[B,T,K\]"),
    ("log_emission", lambda x: x.half(), TypeError, "log_emission must be float32 or float64"),
    ("log_emission", lambda x: x[:, :0], ValueError, "log_emission has no steps"),
    ("log_emission", lambda x: x.repeat(1, 1, 86), ValueError, "1 to 256 modes, not 258"),
    ("log_emission", put(torch.inf, 31), ValueError, r"log_emission\[1, 1\] holds \+inf"),
    ("log_emission", put(torch.nan, 4), ValueError, r"log_emission\[0, 1\] is NaN for some modes"),
]
BAD_SVAR = [
    ("y", lambda x: x[0], ValueError, r"y must have shape \[B,T,D\]"),
    ("y", lambda x: x.long(), TypeError, "y must be float32 or float64"),
    ("y", lambda x: x[..., :0], ValueError, "y has no channels"),
    ("y", lambda x: x.repeat(1, 1, 200), ValueError, "channels may be at most 1024"),
    ("y", put(-torch.inf, 21), ValueError, r"y\[1, 1\] is infinite"),
    ("coefficients", lambda x: x[0], ValueError, r"coefficients must have shape \[K,P,D,D\]"),
    (
        "coefficients",
        lambda x: x[..., :1],
        ValueError,
        r"coefficients must have shape \[3, 3, 2, 2\]",
    ),
    ("coefficients", put(torch.nan), ValueError, r"coefficients\[0\] is not finite"),
    ("covariances", put(-1, 4), ValueError, r"covariances\[1\] is not positive definite"),
    ("covariances", torch.zeros_like, ValueError, r"covariances\[0\] is not positive definite"),
    ("covariances", torch.ones_like, ValueError, r"covariances\[0\] is not positive definite"),
    ("covariances", put(0.9, 1), ValueError, r"covariances\[0\] is not symmetric"),
    ("covariances", put(torch.inf), ValueError, r"covariances\[0\] is not finite"),
    ("intercepts", lambda x: x[:, 0], ValueError, r"intercepts must have shape \[3, 2\]"),
    ("intercepts", put(torch.inf, 5), ValueError, r"intercepts\[2\] is not finite"),
]


@pytest.mark.parametrize(("name", "change", "error", "message"), BAD_CHAIN + BAD_EMISSIONS)
def test_bad_chain_argument(name, change, error, message):
    arguments = Case(2, 9, 3).chain()
    arguments[name] = change(arguments.get(name))
    for function in ops.forward_backward, ops.forward_filter, ops.viterbi:
        with pytest.raises(error, match=message):
            function(**arguments)


@pytest.mark.parametrize(("name", "change", "error", "message"), BAD_CHAIN + BAD_SVAR)
def test_bad_svar_argument(name, change, error, message):
    arguments = Case(2, 9, 3, 2, intercepts=True).svar()
    arguments[name] = change(arguments.get(name))
    for function in ops.svar_posterior, ops.svar_filter, ops.svar_viterbi, ops.svar_statistics:
        with pytest.raises(error, match=message):
            function(**arguments)


# A GPU cannot raise. Each of these gives an argument, a change, and the sequences that it spoils.
BAD_VALUES = [
    ("lengths", lambda _: torch.tensor([9, 0]), [1]),
    ("lengths", lambda _: torch.tensor([-(2**62), 9]), [0]),
    ("lengths", lambda _: torch.tensor([2**62, 9]), [0]),
    ("lengths", lambda _: torch.tensor([9, 10]), [1]),
    ("transition", put(2, 4), [0, 1]),
    ("transition", put(-0.1), [0, 1]),
    ("transition", put(torch.nan), [0, 1]),
    ("transition", put(torch.inf), [0, 1]),
    ("initial", lambda x: x * 2, [0, 1]),
    ("log_emission", put(torch.inf, 31), [1]),
    ("log_emission", put(torch.nan, 3), [0]),
    ("log_emission", put(torch.nan, 4), [0]),
    ("y", put(-torch.inf, 21), [1]),
    ("coefficients", put(torch.nan), [0, 1]),
    ("covariances", put(-1, 4), [0, 1]),
    ("covariances", torch.ones_like, [0, 1]),
    ("covariances", put(0.9, 1), [0, 1]),
    ("covariances", put(torch.inf), [0, 1]),
    ("intercepts", put(torch.inf, 5), [0, 1]),
]


@pytest.mark.gpu_only
@pytest.mark.parametrize(("name", "change", "spoiled"), BAD_VALUES)
def test_on_a_gpu_a_bad_value_gives_nan_for_its_sequences_alone(name, change, spoiled):
    case, others = Case(2, 9, 3, 2, intercepts=True), [b for b in range(2) if b not in spoiled]
    for make, functions in (
        (case.chain, [ops.forward_backward, ops.forward_filter, ops.viterbi]),
        (case.svar, [ops.svar_posterior, ops.svar_filter, ops.svar_viterbi]),
    ):
        good, bad = make(), make()
        if name not in (*good, "lengths"):
            continue
        bad[name] = change(bad.get(name))
        for function in functions:
            for found, expected in zip(function(**bad), function(**good), strict=True):
                assert (found.isnan() if found.is_floating_point() else found == -1)[spoiled].all()
                assert torch.equal(found[others], expected[others])
        found, expected = (gradients(functions[0], arguments)[0] for arguments in (bad, good))
        assert all(found[b].isnan().any() for b in spoiled)
        assert torch.equal(found[others], expected[others])
        if "y" in bad:
            assert all(part.isnan().any() for part in ops.svar_statistics(**bad))


def test_a_bad_value_is_located_among_sequences_that_share_lanes(isa):
    svar, chain = Case(40, 70, 3).svar(), Case(40, 70, 3).chain()
    svar["y"][21, 66] = chain["log_emission"][21, 66, 1] = torch.inf
    with pytest.raises(ValueError, match=r"y\[21, 66\]"):
        ops.svar_posterior(**svar)
    with pytest.raises(ValueError, match=r"log_emission\[21, 66\]"):
        ops.forward_backward(**chain)


def test_the_backend_belongs_to_its_thread_and_is_restored():
    x, seen = torch.zeros(1), []
    with ops.backend("reference"):
        other = threading.Thread(target=lambda: seen.append(uses_reference(x)))
        other.start()
        other.join()
        seen.append(uses_reference(x))
    assert [*seen, uses_reference(x)] == [False, True, False]
    with pytest.raises(ValueError, match="backend must be"), ops.backend("fast"):
        pass


@pytest.mark.parametrize(
    ("name", "printed"), [("baseline", "baseline"), ("mmx", "PHYSIO_EXT_ISA is 'mmx', but")]
)
def test_the_environment_chooses_the_instruction_set(name, printed):
    program = "import physio_ext as px; print(px.ops.instruction_set())"
    done = subprocess.run(
        [sys.executable, "-P", "-c", program],
        env=os.environ | {"PHYSIO_EXT_ISA": name},
        capture_output=True,
        text=True,
    )
    assert printed in (done.stdout + done.stderr).splitlines()[-1]

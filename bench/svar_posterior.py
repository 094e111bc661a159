"""ops.svar_posterior against dynamax, batched PyTorch and hmmlearn."""

from functools import partial

import harness
import physio_ext as px
import svar_rivals as rivals
from svar_cases import GRID, LONG, PAPER, Shape, simulate


def case(shape: Shape) -> harness.Case:
    arguments = simulate(shape)
    contenders = {
        harness.OURS: lambda: px.ops.svar_posterior(*arguments),
        "dynamax": rivals.jitted(rivals.dynamax_posterior, arguments),
        "hmmlearn": rivals.hmmlearn_posterior(arguments),
        "PyTorch": lambda: rivals.torch_posterior(*arguments),
    }
    if shape == PAPER:
        # Only the emissions: compiling the loop would unroll its 2,880 steps.
        emit = harness.compiled(rivals.log_emission)
        contenders["PyTorch, compiled"] = lambda: rivals.torch_posterior(*arguments, emit=emit)
    return harness.Case(
        contenders, shape.flops(), compared=lambda _, result: (result[0], result[1].sum())
    )


if __name__ == "__main__":
    harness.main("svar_posterior", {str(shape): partial(case, shape) for shape in GRID + LONG})

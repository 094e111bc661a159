"""The CUDA kernels at the papers' shapes. bench/gpu.sh builds and tests them, and then runs this.

Blocks and operators are timed by replaying a CUDA graph, and whole steps as they are called.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

import attention
import gates
import harness
import mvha
import physio_ext as px
import svar_rivals
from svar_cases import LAGS, PAPER, simulate

DEVICE = "cuda"
ITERATIONS = 50


def graphed(call: Callable[[], Any]) -> Callable[[], Any]:
    for _ in range(3):  # compiles, and loads the kernels
        call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
        results = call()

    def replay() -> Any:
        graph.replay()
        return results

    return replay


def replayed(make: Callable[..., harness.Case], *arguments: Any) -> harness.Case:
    case = make(*arguments, DEVICE)
    contenders = {name: graphed(call) for name, call in case.contenders.items()}
    return replace(case, contenders=contenders, floor=case.floor and graphed(case.floor), flops=0)


def segment_statistics(device: str) -> harness.Case:
    """The floor is a copy of half of the signal, which moves as many bytes as reading all of it."""
    x = torch.randn(128, 15 * 7500, device=device)
    half = torch.empty_like(x[:64])
    functions = {
        harness.OURS: px.ops.segment_stats,
        "PyTorch": px.reference.segment_stats,
        "PyTorch, compiled": harness.compiled(px.reference.segment_stats),
    }
    contenders = {name: partial(function, x, 7500) for name, function in functions.items()}
    return harness.Case(contenders, floor=lambda: half.copy_(x[:64]))


def em_iteration() -> harness.Case:
    """Ours is a whole `fit`, divided by its iterations. The rivals run only the smoother."""
    y = simulate(PAPER)[0].to(DEVICE)
    ours = px.SwitchingVAR(
        PAPER.modes, LAGS, max_iter=ITERATIONS, tol=0, random_state=0, progress=False
    ).fit(y)
    fitted = ours.coefficients_, ours.covariances_, ours.transition_, ours.initial_
    arguments: list[Tensor] = [y, *(torch.tensor(array).to(y) for array in fitted)]

    def in_torch() -> tuple[Tensor, ...]:
        with torch.device(DEVICE):
            return svar_rivals.torch_posterior(*arguments)

    def score(name: str, result: Any) -> list[float]:
        steps = PAPER.batch * (PAPER.steps - LAGS)
        return [result.score(y) if name == harness.OURS else float(result[1].sum()) / steps]

    contenders = {harness.OURS: lambda: ours.fit(y), "PyTorch": in_torch}
    if find_spec("jax"):
        contenders["JAX"] = svar_rivals.jitted(svar_rivals.jax_posterior, arguments)
    return harness.Case(contenders, repeats={harness.OURS: ITERATIONS}, compared=score)


if __name__ == "__main__":
    torch.backends.cudnn.allow_tf32 = False  # ours are float32 throughout
    cases: dict[str, Callable[[], harness.Case]] = {
        f"EM iteration, {PAPER}": em_iteration,
        "Segment statistics, 128 × 15 × 7,500": partial(replayed, segment_statistics),
    }
    for name, kind in gates.BLOCKS.items():
        cases[f"{name}, 128 × 64 × 500"] = partial(replayed, gates.case, kind, (128, 64, 500))
    for heads, length, width in attention.SHAPES[:3]:
        shape = 128, heads, length, width
        cases[f"Attention, {harness.label(shape)}"] = partial(replayed, attention.case, shape)
    cases["MVHA training step, batch 128"] = partial(mvha.case, 128, True, DEVICE)
    with torch.cuda.stream(torch.cuda.Stream()):  # a graph cannot be captured on the default one
        harness.main("gpu", cases, harness.GPU)

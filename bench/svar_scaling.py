"""Time and memory of SwitchingVAR.fit as the cohort grows: 20 iterations, K=20, float64 input."""

import time
from functools import partial

import harness
import physio_ext as px
from svar_cases import PAPER, simulate

if __name__ == "__main__":
    series = simulate(PAPER._replace(batch=10_000))[0].double().numpy()
    model = px.SwitchingVAR(max_iter=20, tol=0, random_state=0, progress=False).fit(series[:100])
    rows = []
    for batch in 100, 1000, 10_000:
        start = time.perf_counter()
        model.fit(series[:batch])
        seconds = time.perf_counter() - start
        rows.append(
            {
                "Series of 1,440 steps": f"{batch:,}",
                "Seconds": f"{seconds:.2f}",
                "Data, MB": f"{series[:batch].nbytes / 1e6:.0f}",
                "Added at peak, MB": harness.peak_memory(partial(model.fit, series[:batch])),
            }
        )
    harness.record("svar_scaling", rows)

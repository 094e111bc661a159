"""The ten-fold SVAR-CNN study on simulated patients at the paper's size, on a fixed budget."""

import time

import harness
import physio_ext as px

if __name__ == "__main__":
    cohort = px.cohorts.simulate_map(n_patients=453, n_minutes=1440)
    start = time.perf_counter()
    px.studies.svar_cnn.run_cohort(
        cohort, em_iterations=100, em_tol=0, max_epochs=30, patience=None
    )
    row = {
        "Simulated cohort": "453 × 1,440",
        "Each of ten folds": "100 EM iterations; 30 epochs of 3 CNNs × 30 initialisations",
        "Seconds": round(time.perf_counter() - start),
    }
    harness.record("svar_cnn_study", [row])

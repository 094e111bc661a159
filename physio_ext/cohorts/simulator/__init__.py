"""Simulated patients, written as real WFDB, `.vital` and clinical files with known labels."""

from physio_ext.cohorts.simulator.simulation import MARKER, Simulation, simulate_recordings

__all__ = ["MARKER", "Simulation", "simulate_recordings"]

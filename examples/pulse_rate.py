"""Train a ResNet with non-local attention to read the pulse rate from 20 s of ECG and PPG.

    python examples/pulse_rate.py path/to/challenge2015

The folder holds WFDB records of the PhysioNet/CinC Challenge 2015 (Clifford et al.); those with
lead II, PLETH and ABP are used. Labels come from the beats of the arterial wave, which the network
never sees. The highest-numbered fifth of the records is held out, and scored after the last epoch.
"""

import argparse
import re
from fractions import Fraction
from math import ceil, nan
from pathlib import Path

import numpy as np
import torch
import wfdb
from scipy import signal
from torch import Tensor, nn

import physio_ext as px

CHANNELS = ["II", "PLETH", "ABP"]
RATE = 100  # Hz
WINDOW = 20 * RATE
BATCH = 32
_SMOOTHING = signal.butter(2, 8, fs=RATE, output="sos")
_LEVELLING = signal.butter(2, 0.5, "highpass", fs=RATE, output="sos")


def split_records(folder: Path) -> tuple[list[Path], list[Path]]:
    """The records to train on, and the highest-numbered fifth.

    Neighbouring numbers can be one patient, so a random split would flatter the network.
    """
    records = [
        header.with_suffix("")
        for header in sorted(folder.glob("*.hea"))
        if set(CHANNELS) <= {channel.name for channel in wfdb.read_header(header).signals}
    ]
    if len(records) < 2:
        raise SystemExit(f"{folder} must hold at least two WFDB records with {CHANNELS}")
    records.sort(key=lambda record: int(re.sub(r"\D", "", record.name) or 0))
    held_out = ceil(len(records) / 5)
    return records[:-held_out], records[-held_out:]


def read(path: Path) -> np.ndarray:
    """A record's ECG, PPG and arterial pressure [3,T] at `RATE`, with NaN at and beside gaps."""
    record = wfdb.read_record(path, layout="uniform", channel_names=CHANNELS)
    up, down = Fraction(RATE / record.metadata.fs).limit_denominator(1000).as_integer_ratio()
    return signal.resample_poly(record.signals.values.T, up, down, axis=1, padtype="edge")


def pulse_rate(pressure: np.ndarray, even: bool = False) -> float:
    """Beats a minute in a window of arterial pressure, or NaN if the line is dead or disturbed.

    With `even`, it is also NaN unless the beats are evenly spaced, so that none can be miscounted.
    """
    if not (pressure.min() > 20 and pressure.max() < 250):  # mmHg; NaN fails too
        return nan
    smooth = signal.sosfiltfilt(_SMOOTHING, pressure)
    swing = np.ptp(np.percentile(smooth, [5, 95]))
    if swing < 15:
        return nan
    # A dicrotic wave is less prominent than this, and no two beats are closer.
    beats, _ = signal.find_peaks(smooth, prominence=0.3 * swing, distance=0.28 * RATE)
    if np.diff([0, *beats, len(pressure)]).max() > 2 * RATE:
        return nan
    gaps = np.diff(beats)
    if even and not (gaps.min() > 0.6 * np.median(gaps) and gaps.max() < 1.5 * np.median(gaps)):
        return nan
    rate = 60 * RATE / gaps.mean()
    return rate if rate < 160 else nan  # faster is mostly two peaks a beat, as with a balloon pump


def standardise(waves: np.ndarray) -> np.ndarray:
    """Each channel of one window at SD 1, less its wandering baseline. Gaps are filled first."""
    present = np.ma.masked_invalid(waves)
    centred = (present - present.mean(1, keepdims=True)).filled(0)
    level = signal.sosfiltfilt(_LEVELLING, centred)
    return level / np.maximum(level.std(1, keepdims=True), 1e-3)


def windows(
    records: list[np.ndarray], step: int, stretch: float = 1, even: bool = False
) -> tuple[Tensor, Tensor]:
    """ECG and PPG [N,2,WINDOW] and pulse rates [N], from a window every `step` samples.

    Each window is played faster or slower, by a random factor of up to `stretch`. A window is left
    out if it has no label, or over a tenth of its ECG or PPG is missing.
    """
    inputs, labels = [], []
    for record in records:
        for start in range(0, record.shape[1] - WINDOW + 1, step):
            span = round(WINDOW * stretch ** (2 * torch.rand(1).item() - 1))
            window = record[:, max(start + WINDOW - span, 0) :][:, :span]
            label = pulse_rate(window[2], even)
            if np.isfinite(label) and np.isnan(window[:2]).mean(1).max() <= 0.1:
                waves = torch.tensor(standardise(window[:2]))[None].float()
                inputs.append(nn.functional.interpolate(waves, WINDOW, mode="linear"))
                labels.append(label * window.shape[1] / WINDOW)
    if not labels:
        raise SystemExit(f"none of {len(records)} records has a usable window")
    return torch.cat(inputs), torch.tensor(labels).float()


def train(net: nn.Module, records: list[np.ndarray], typical: Tensor, epochs: int) -> None:
    """Fit log(rate / typical), in which the absolute error is close to the percentage error."""
    optimizer = torch.optim.Adam(net.parameters())
    for epoch in range(epochs):
        # Batch norm shifts every estimate by its batch's mean rate, so later epochs freeze it.
        net.train(epoch < epochs / 2)
        # Unstretched, a patient's waveform gives the rate away, and the network need not count.
        inputs, rates = windows(records, step=WINDOW // 4, stretch=1.5)
        inputs[torch.rand(len(inputs)) < 0.5, 0] *= -1  # a QRS complex points either way
        lost = torch.randint(8, (len(inputs),))  # and either sensor can fall off
        inputs[lost == 0, 0] = inputs[lost == 1, 1] = 0
        batches, total = torch.randperm(len(rates)).split(BATCH), 0.0
        for number, rows in enumerate(batches):
            progress = (epoch + (number + 0.5) / len(batches)) / epochs
            optimizer.param_groups[0]["lr"] = 1e-3 * min(10 * progress, 1 - progress)
            loss = nn.functional.l1_loss(net(inputs[rows]), (rates[rows] / typical).log())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item() * len(rows)
        print(f"epoch {epoch + 1}: training loss {total / len(rates):.3f}", flush=True)


def mape(estimates: Tensor, rates: Tensor) -> float:
    return 100 * (estimates / rates - 1).abs().mean().item()


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="the challenge's WFDB records")
    parser.add_argument("--epochs", type=int, default=12)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)

    training, held_out = ([*map(read, paths)] for paths in split_records(options.folder))
    typical = windows(training, step=WINDOW)[1].median()
    print(f"training on {len(training)} records")

    torch.manual_seed(options.seed)
    net = px.models.create("resnet", attention="nl", n_static=0)
    train(net, training, typical, options.epochs)

    net.eval()
    for even, kind in (False, "windows"), (True, "windows with even beats"):
        inputs, rates = windows(held_out, step=WINDOW, even=even)
        with torch.no_grad():
            outputs = torch.cat([net(batch) for batch in inputs.split(BATCH)])
        print(
            f"held-out MAPE on {len(rates)} {kind} from {len(held_out)} records: "
            f"network {mape(typical * outputs.exp(), rates):.1f}%, "
            f"constant {mape(typical, rates):.1f}%"
        )


if __name__ == "__main__":
    main()

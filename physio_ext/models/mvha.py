"""The multi-variable hybrid attentive model."""

from collections.abc import Iterable, Mapping, Sequence
from math import inf
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from physio_ext import ops
from physio_ext.models.outputs import squeeze_lone
from physio_ext.nn import FluctuantAttention, SegmentEncoder, TrendAttention
from physio_ext.nn.lstm import lstm_outputs
from physio_ext.nn.segment_encoder import per_layer
from physio_ext.nn.sizes import check_size

PAPER_RATES = {"ecg": 125, "hr": 1, "pulse": 1, "resp_rate": 1, "spo2": 1}
_FASTEST_NUMERIC = 2  # Hz

# The paper's Table 2. "cnn" also sees only the last segment of one channel.
VARIANTS: dict[str, dict[str, Any]] = {
    "cnn": {"lstm_layers": 0, "fluctuant": False, "trend": False},
    "cnn-lstm": {"fluctuant": False, "trend": False},
    "cnn-fattn": {"lstm_layers": 0, "trend": False},
    "clstm-fattn": {"trend": False},
    "clstm-tattn": {"fluctuant": False},
    "mvha": {},
}


class Explanation(NamedTuple):
    """Channels are in the order of `MVHA.channels`. Without an attention, its weights are even."""

    score: Tensor  # what `forward` returns
    alpha: Tensor  # [B,C,M]: the weight of each segment within its channel
    beta: Tensor  # [B,C]: the weight of each channel


class MVHA(nn.Module):
    """A CNN and an LSTM for each channel, with attention over its segments and over the channels.

    From "Enabling Timely Medical Intervention by Exploring Health-Related Multivariate Time Series
    with a Hybrid Attentive Model".

    The input is a dict of [B,L] tensors, with `lengths[name]` samples of each channel, and
    optionally `static` [B,n_static]. The output is a logit or a value: [B], or [B,n_outputs] when
    there are several. NaN is a gap. Standardise the channels first, since one that is wholly
    missing is read as 0.

    With the defaults it has 83,113 parameters. The paper's 3,392 is impossible for the network
    that it describes: one channel's LSTM alone has 16,128.

    Departures from the paper:

    - Equation 11 is a variance. We take the standard deviation, as the text says, and divide it by
      its mean over the window, so that it has no unit.
    - Equations 12 and 14 are linear, so the features and the statistic could not interact and the
      bias would cancel. We insert a tanh; `literal=True` leaves it out.
    - Equation 2's sum is divided by the number of its terms, and α is multiplied by the number of
      segments; the sum of the LSTM's outputs is a mean too. The next linear layer could absorb
      these constants, but without them an ECG's features are in the hundreds and saturate it.
    - Equation 13 is over all pairs of segments, as in Algorithm 3. ρ is "max, mean or min"; we use
      all three, of the signal scaled to [0, 1].
    - Equation 9's softmax over two classes is one logit. Static features join that layer.
    - It fills gaps with splines, which read later samples. Here a gap takes its segment's mean, or
      else the window's, and the attentions give an empty segment or channel no weight.
    - It leaves these open: we take kernels 10/5/3 and 5/2, 8 filters, stride 1, pooling by 2 after
      every layer, 8 features a channel, and no weights shared among the channels before equation 8.
    - Layers that a short segment has no room for are dropped, and a lone layer's kernel shrinks.

    Args:
        rates: each channel's sampling rate in Hz. Above 2 Hz it is a waveform.
        segment_seconds, n_segments: the window. Where a segment is not a whole number of samples,
            up to 1% of the window's start is left out; more is an error.
        n_static: the number of static features.
        n_outputs: the number of logits or values.
        wave_kernels, numeric_kernels: the taps of each convolution, for each kind of channel.
        filters: of every convolution.
        strides: one for all convolutions, or one for each depth, the last serving any deeper.
        lstm_layers, lstm_units: of each bidirectional LSTM. With 0 layers there is none.
        channel_features: I, in equation 8.
        fluctuant, trend: whether to have each attention. `trend` also brings the differences.
        literal: the attentions as printed.
        dropout: before the prediction layer.
    """

    def __init__(
        self,
        rates: Mapping[str, float] | None = None,
        segment_seconds: float = 60,
        n_segments: int = 15,
        n_static: int = 0,
        n_outputs: int = 1,
        *,
        wave_kernels: Sequence[int] = (10, 5, 3),
        numeric_kernels: Sequence[int] = (5, 2),
        filters: int = 8,
        strides: int | Sequence[int] = 1,
        lstm_layers: int = 3,
        lstm_units: int = 16,
        channel_features: int = 8,
        fluctuant: bool = True,
        trend: bool = True,
        literal: bool = False,
        dropout: float = 0.5,
    ) -> None:
        super().__init__()
        rates = PAPER_RATES if rates is None else rates
        if not rates:
            raise ValueError("rates names no channel")
        n_segments, filters = check_size("n_segments", n_segments), check_size("filters", filters)
        n_static = check_size("n_static", n_static, least=0)
        n_outputs = check_size("n_outputs", n_outputs)
        lstm_layers = check_size("lstm_layers", lstm_layers, least=0)
        lstm_units = check_size("lstm_units", lstm_units)
        if not 0 < segment_seconds < inf:
            raise ValueError(f"segment_seconds must be positive, not {segment_seconds}")

        self.channels, self.n_segments, self.n_static = tuple(rates), n_segments, n_static
        self.lengths = {
            name: _window_length(name, rate, segment_seconds, n_segments)
            for name, rate in rates.items()
        }
        self.segment_lengths = [length // n_segments for length in self.lengths.values()]
        kernels = [
            wave_kernels if rate > _FASTEST_NUMERIC else numeric_kernels for rate in rates.values()
        ]
        encoders = [
            _fitting_encoder(*each, filters, strides)
            for each in zip(self.segment_lengths, kernels, strict=True)
        ]
        terms = list(map(SegmentEncoder.output_length, encoders, self.segment_lengths))

        self.encoders = nn.ModuleList(encoders)
        self.terms = nn.Buffer(torch.tensor(terms)[:, None, None], persistent=False)
        self.fluctuant = (
            FluctuantAttention(filters, literal=literal, channels=len(rates)) if fluctuant else None
        )
        self.lstms: Any = nn.ModuleList(
            nn.LSTM(filters, lstm_units, lstm_layers, batch_first=True, bidirectional=True)
            for _ in (rates if lstm_layers else ())
        )
        self.project = nn.Linear(2 * lstm_units if lstm_layers else filters, channel_features)
        self.trend = TrendAttention(channel_features, literal=literal) if trend else None
        n_differences = 3 * (n_segments - 1) * len(rates) if trend else 0
        self.dropout = nn.Dropout(dropout)
        self.head = nn.Linear(channel_features + n_differences + n_static, n_outputs)

    @classmethod
    def variant(cls, name: str, rates: Mapping[str, float] | None = None, **settings: Any) -> Self:
        """One of `VARIANTS`: a baseline from the paper, or "mvha". It takes the same input.

        "cnn" reads the last segment of "ecg" or, if there is none, of the fastest channel.
        """
        if name.lower() not in VARIANTS:
            raise ValueError(f"name must be one of {list(VARIANTS)}, not {name!r}")
        if name.lower() != "cnn":
            return cls(rates, **settings, **VARIANTS[name.lower()])
        rates = PAPER_RATES if rates is None else rates
        fastest = sorted(rates, key=lambda channel: (channel != "ecg", -rates[channel]))[:1]
        network = cls(
            {channel: rates[channel] for channel in fastest}, **settings, **VARIANTS["cnn"]
        )
        network.n_segments = 1
        return network

    def forward(self, signals: Mapping[str, Tensor], static: Tensor | None = None) -> Tensor:
        return self.explain(signals, static).score

    def explain(self, signals: Mapping[str, Tensor], static: Tensor | None = None) -> Explanation:
        """The output, with the weight of each segment and of each channel."""
        self._check(signals, static)
        windows = [
            _last_segments(signals[name], self.n_segments, length)
            for name, length in zip(self.channels, self.segment_lengths, strict=True)
        ]
        each = [ops.segment_stats(window.flatten(1), window.shape[2]) for window in windows]
        stats = ops.SegmentStats(*(torch.stack(part, 1) for part in zip(*each, strict=True)))
        fills, fluctuations = _fills_and_fluctuations(stats)

        inputs = zip(self.encoders, windows, fills.unbind(1), strict=True)
        o = torch.stack([encode(*given) for encode, *given in inputs], 1) / self.terms  # equation 2
        if self.fluctuant is None:
            alpha = _even(fills)
        else:
            alpha = self.fluctuant(o, fluctuations)  # equation 12
            o = o * (alpha * self.n_segments).unsqueeze(3)
        # Equations 3 to 7, then 8 and 14.
        h = torch.stack(list(map(lstm_outputs, self.lstms, o.unbind(1))), 1) if self.lstms else o
        x = self.project(h.mean(2))
        beta = _even(stats.trend) if self.trend is None else self.trend(x, stats.trend)

        parts = [(beta.unsqueeze(2) * x).sum(1)]
        if self.trend is not None:
            parts.append(stats.differences.flatten(1).nan_to_num())
        if static is not None:
            parts.append(static.nan_to_num())
        score = self.head(self.dropout(torch.cat(parts, 1)))  # equation 9
        return Explanation(squeeze_lone(score), alpha, beta)

    def _check(self, signals: Mapping[str, Tensor], static: Tensor | None) -> None:
        if not isinstance(signals, Mapping):
            raise TypeError(f"signals must be a dict of tensors, not {type(signals).__name__}")
        for name in self.channels:
            if name not in signals:
                raise ValueError(f"signals has no {name!r}; it has {list(signals)}")
        shapes: dict[str, tuple[Any, int]] = {
            f"signals[{name!r}]": (signals[name], n) for name, n in self.lengths.items()
        }
        if static is not None or self.n_static:
            shapes["static"] = static, self.n_static
        first = signals[self.channels[0]]
        for name, (tensor, length) in shapes.items():
            if not isinstance(tensor, Tensor):
                raise TypeError(
                    f"{name} must be a [B,{length}] tensor, not {type(tensor).__name__}"
                )
            if tensor.shape != (*first.shape[:1], length):
                raise ValueError(
                    f"{name} must be [B,{length}], with one B for all, not {list(tensor.shape)}"
                )
            if tensor.dtype != self.head.weight.dtype and not torch.is_autocast_enabled(
                tensor.device.type
            ):
                raise TypeError(
                    f"{name} is {tensor.dtype}, but the network is {self.head.weight.dtype}"
                )


def _last_segments(signal: Tensor, count: int, length: int) -> Tensor:
    """The end of a signal [B,L] as segments [B,count,length]."""
    spare = signal.shape[1] - count * length
    return (signal[:, spare:] if spare else signal).view(-1, count, length)


def _fills_and_fluctuations(stats: ops.SegmentStats) -> tuple[Tensor, Tensor]:
    """For each segment, the value of its gaps, and equation 11, which is NaN if it is empty."""
    empty = stats.mean.isnan()
    present = (~empty).sum(-1, keepdim=True).clamp(min=1)
    means, sds = stats.mean.masked_fill(empty, 0), stats.sd.masked_fill(empty, 0)
    typical_mean, typical_sd = (x.sum(-1, keepdim=True) / present for x in (means, sds))
    relative = sds / typical_sd.where(typical_sd > 0, 1)
    return typical_mean.where(empty, means), relative.masked_fill(empty, torch.nan)


def _even(like: Tensor) -> Tensor:
    return torch.full_like(like, 1 / like.shape[-1])


def _window_length(channel: str, rate: float, segment_seconds: float, n_segments: int) -> int:
    if not 0 < rate < inf:
        raise ValueError(f"rates[{channel!r}] must be positive, not {rate}")
    length = round(rate * segment_seconds * n_segments)
    has = f"a segment of {channel!r} has {rate * segment_seconds:.4g} sample(s)"
    if length < 2 * n_segments:
        raise ValueError(f"{has}, which is too short: it needs 2, so raise segment_seconds")
    if length % n_segments > length / 100:
        raise ValueError(f"{has}; choose segment_seconds to make that a whole number")
    return length


def _fitting_encoder(
    length: int, kernels: Sequence[int], filters: int, strides: int | Sequence[int]
) -> SegmentEncoder:
    """As many of the layers as a segment of this length has room for."""
    given = list(strides) if isinstance(strides, Iterable) else [strides]
    strides = per_layer(
        "strides", (given + given[-1:] * len(kernels))[: len(kernels)], len(kernels)
    )
    for depth in range(len(kernels), 0, -1):
        if ops.shortest_segment(kernels[:depth], strides[:depth]) <= length:
            return SegmentEncoder(kernels[:depth], filters, strides[:depth])
    return SegmentEncoder([min(kernels[0], length - 1)], filters)

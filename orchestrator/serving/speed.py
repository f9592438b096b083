"""A model's latency and throughput, as measured on this machine."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from orchestrator.serving.labeller import Labeller

SECONDS = 3
FEWEST_TEXTS, MOST_TEXTS = 5, 41


@dataclass(frozen=True)
class Speed:
    """On one core. The latency is that of `predict` on one text, in Python, with no HTTP."""

    latency_ms: float
    latency_p95_ms: float
    rows_per_second: float

    def __str__(self) -> str:
        return (
            f"{as_ms(self.latency_ms)} for one text (p95 {as_ms(self.latency_p95_ms)}), and "
            f"{self.rows_per_second:,.1f} rows a second in batches"
        )


def measure_speed(model: Labeller, texts: Sequence[str]) -> Speed:
    """On texts of every length, as many as a few seconds allow. The caller keeps the model to one core."""
    typical = by_length(texts, [0.5])
    # The first call pays for what the libraries set up.
    took = min(seconds(model.predict, typical) for _ in range(2))
    count = int(np.clip(SECONDS / took, FEWEST_TEXTS, MOST_TEXTS)) | 1
    some = by_length(texts, ((np.arange(count) + 0.5) / count).clip(max=0.99).tolist())
    times = [seconds(model.predict, [text]) for text in some]
    # Among few texts the longest is not yet a long one.
    slow = np.quantile(times, 0.95) if count > 20 else seconds(model.predict, by_length(texts, [0.95]))
    middle = float(np.median(times))
    return Speed(1000 * middle, 1000 * max(middle, float(slow)), count / seconds(model.predict, some))


def by_length(texts: Sequence[str], quantiles: Sequence[float]) -> list[str]:
    ranked = sorted(texts[:: max(1, len(texts) // 5000)], key=len)
    return [ranked[int(each * len(ranked))] for each in quantiles]


def seconds(call: Callable[..., object], *arguments: object) -> float:
    started = time.perf_counter()
    call(*arguments)
    return time.perf_counter() - started


def as_ms(milliseconds: float) -> str:
    return f"{milliseconds:,.0f} ms" if milliseconds >= 10 else f"{milliseconds:.2g} ms"

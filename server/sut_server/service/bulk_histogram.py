"""A Prometheus histogram of small integers, which takes many values at once.

The library's own takes two locks for each value, which is too slow for a value per token.
"""

import threading
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from prometheus_client.metrics_core import HistogramMetricFamily
from prometheus_client.registry import Collector


class BulkHistogram(Collector):
    def __init__(self, name: str, text: str, bounds: Sequence[int], labels: Sequence[str]) -> None:
        self._name, self._text, self._bounds, self._labels = name, text, bounds, labels
        self._counts: dict[tuple[str, ...], Counter[int]] = defaultdict(Counter)  # by label values
        self._lock = threading.Lock()

    def observe_all(self, labels: tuple[str, ...], values: Iterable[int]) -> None:
        counts = Counter(values)
        with self._lock:
            self._counts[labels].update(counts)

    def collect(self) -> Iterator[HistogramMetricFamily]:
        family = HistogramMetricFamily(self._name, self._text, labels=self._labels)
        with self._lock:
            for labels, counts in self._counts.items():
                buckets = [
                    (str(float(bound)), sum(n for value, n in counts.items() if value <= bound))
                    for bound in self._bounds
                ]
                total = sum(value * n for value, n in counts.items())
                family.add_metric(labels, [*buckets, ("+Inf", counts.total())], total)
        yield family

"""The steps from imagery to a fit on cached features. Train and the live map both take them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from ..data.source import MarkedReading, Subset, WindowSpec
from ..models.dissimilarity import DissimilarityIndex
from ..models.fast.cached import CachedTrainer, Samples
from ..runtime import progress
from ..runtime.device import shared_cores
from ..runtime.distributed import DistributedContext
from ..runtime.prefetch import prefetch
from .fitting import DISSIMILARITY_CELLS, Fit

_MOST_WORKERS = 8  # each holds a patch or a fit in memory
_SITE_READINGS_AT_ONCE = 12  # they are small, so one by one most time would go on overhead
_FIT, _SITE, _MARKS = 2, 3, 4  # each step has random numbers of its own, so any can be skipped


@dataclass(frozen=True)
class Steps:
    context: DistributedContext
    seed: int

    def sample_site(
        self, untrained: CachedTrainer, subset: Subset, windows: WindowSpec
    ) -> Samples | None:
        """Fit the preprocessor to an even sample of the imagery, and give the sample's features."""
        rng = np.random.default_rng([self.seed, _SITE])
        site = subset.sample_site(windows, rng)
        untrained.predictor.preprocessor.fit(site.pixels, site.groups)
        untrained.fit_to_site(site.squares, rng)
        return self.read(untrained, site.readings, "Sampling the site", _SITE_READINGS_AT_ONCE)

    def marks_rng(self) -> np.random.Generator:
        return np.random.default_rng([self.seed, _MARKS])

    def read(
        self,
        trainer: CachedTrainer,
        readings: Sequence[MarkedReading],
        stage: str,
        at_once: int = 1,
    ) -> Samples | None:
        def sample(some: Sequence[MarkedReading]) -> Samples | None:
            patches = (marked for read in some if len((marked := read()).rows))
            first = next(patches, None)
            return None if first is None else trainer.sample(chain([first], patches))

        starts = range(0, len(readings), at_once)
        share = self.context.share([readings[start : start + at_once] for start in starts])
        own = list(progress.track(self.in_parallel(sample, share), stage, len(share)))
        parts = [part for part in self.context.join(own) if part is not None]
        return Samples.join(parts) if parts else None

    def fit(
        self, trainer: CachedTrainer, samples: Samples, site: Samples | None, pixels: float
    ) -> Fit:
        rng = np.random.default_rng([self.seed, _FIT])
        trainer.fit(samples, site, pixels, rng, self.in_parallel)
        chosen = rng.permutation(len(samples.classes))[:DISSIMILARITY_CELLS]
        embedded = trainer.embedding(samples.select(chosen))
        dissimilarity = DissimilarityIndex.of(embedded, samples.classes[chosen], rng)
        return Fit(trainer, dissimilarity, len(samples.classes))

    def in_parallel[A, B](self, work: Callable[[A], B], items: Iterable[A]) -> Iterator[B]:
        # torch's MPS back end is not safe to call from two threads.
        with shared_cores(1 if self.context.device.type == "mps" else _MOST_WORKERS) as workers:
            yield from prefetch(work, items, workers)

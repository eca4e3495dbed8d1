"""How the default PlantGraphNet for layers learns. Its constants were chosen with the network's."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate

import numpy as np
import torch

from ...errors import CallunaError
from ...geo.grid import divide_up
from ...geo.patch import Patch
from ..fast.cached import CachedTrainer, Samples, shrinkage_for
from ..fast.features import as_rows
from ..fast.scales import BLOCK, by_label_width, choose_scales
from ..layers.discriminant import STD_FLOOR, principal_axes
from ..layers.scaling import Standardise
from ..trainer import JobSummary
from .mixtures import with_mixtures
from .regions import HOPS, LOOKS, NODE_STAGES, Config, GraphBranch, RegionPredictor

# Each for narrow labels, and for wide ones.
_VOTE_WEIGHTS = ((0.05, 0.15), (0.1, 0.4))  # of the first and the last hop
_TOLERANCES = (1, 2)  # a factor on every hop's
_MIXED_SHARES = (0, 0.25)  # of the last hop's places: tolerant edges let in the next stand
_MOST_OF_OTHER = 0.5
_SQUARES_FOR_LOOKS = 96  # bounds time and memory
_LEAST_SIZE = 0.3  # in blocks: a smaller node's means are mostly noise


def require_a_branch(summary: JobSummary) -> None:
    if {"graph", "image"} <= set(summary.without):
        raise CallunaError("PlantGraphNet needs its graph or its image branch. Keep one.")


class RegionTrainer(CachedTrainer):
    predictor_type = RegionPredictor
    predictor: RegionPredictor
    options = ("graph",)
    parts = ("graph", "image")

    def configure(self, summary: JobSummary) -> Config:
        require_a_branch(summary)
        scales = choose_scales(summary.sensor, self.class_widths.tolist())
        return Config(
            shrink=scales.shrink,
            cell=scales.cell,
            stages=max(scales.stages, NODE_STAGES),
            image="image" not in summary.without,
            graph="graph" not in summary.without,
        )

    @torch.no_grad()
    def fit_to_site(self, squares: Sequence[Patch], rng: np.random.Generator) -> None:
        if graph := self.predictor.network.graph:
            every = divide_up(len(squares), _SQUARES_FOR_LOOKS)  # several images come in turn
            self._fit_looks(graph, squares[::every])
        super().fit_to_site(squares, rng)

    def _fit_looks(self, graph: GraphBranch, squares: Sequence[Patch]) -> None:
        """The principal components of the site's nodes, scaled by their mean variance."""
        predictor, found = self.predictor, []
        for some in predictor.batches_of(squares):
            batch = predictor.preprocessor.to_batch(some)
            cells = predictor.network.extractor(batch)
            nodes, means, _ = graph.nodes_of(cells.local[0], cells.trunk, batch["cover"])
            sizes = nodes.sizes[:, 0]
            found.append(means[sizes >= _LEAST_SIZE * sizes.max()].cpu())
        means, scale = torch.cat(found), Standardise(graph.looks.in_features)
        scale.fit(means.numpy(), floor=STD_FLOOR)
        standard = scale(means).numpy()
        axes = torch.zeros(LOOKS, standard.shape[1])
        principal = principal_axes(standard)[:LOOKS]
        axes[: len(principal)] = torch.from_numpy(principal)
        variance = float((standard @ axes.numpy().T).var()) or 1
        tolerance = self._by_width(*_TOLERANCES)
        weight = axes * scale.gain / (variance * tolerance) ** 0.5
        graph.looks.load_state_dict({"weight": weight, "bias": -weight @ scale.mean})

    def classifiers(
        self, labelled: Samples, pixels: float, rng: np.random.Generator
    ) -> list[Callable[[], None]]:
        network, config = self.predictor.network, self.predictor.config
        network.regression.weight.zero_()
        network.regression.bias.zero_()
        embedded = as_rows(network.embedded(labelled.features)).numpy()
        shrinkages = [shrinkage_for(pixels, side * config.shrink) for side in _read_sides()]
        fits: list[Callable[[], None]] = [
            partial(network.reduce.fit, embedded, labelled.classes, shrinkages[0])
        ]
        if config.image:
            fits.append(partial(self.fit_regression, labelled))
        if graph := network.graph:
            graph.weights.copy_(torch.tensor([self._by_width(*own) for own in _VOTE_WEIGHTS]))
            near, far = (as_rows([state]).numpy() for state in labelled.features.contexts)
            classes = labelled.classes
            mixtures = round(self._by_width(*_MIXED_SHARES) * len(far))
            examples = (near, classes), with_mixtures(far, classes, mixtures, _MOST_OF_OTHER)
            for classifier, own, shrinkage in zip(
                graph.classifiers, examples, shrinkages, strict=True
            ):
                fits.append(partial(classifier.fit, *own, shrinkage))
        return fits

    def _by_width(self, for_narrow: float, for_wide: float) -> float:
        return by_label_width(self.class_widths.min(), for_narrow, for_wide)


def _read_sides() -> list[int]:
    """About how wide the ground is that each classifier hears from, in pixels of the photo."""
    reaches = accumulate(hop.distance for hop in HOPS)
    return [(reach + 2) * BLOCK for reach, hop in zip(reaches, HOPS, strict=True) if hop.is_read]

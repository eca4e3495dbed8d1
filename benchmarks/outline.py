"""Click in stands of every class, with three labels a class in place, and score each outline.

python -m benchmarks.outline TOOL SITES/scrub SITES/hogweed QUILT

Purity is the share of an outline that is of the clicked class. IoU is against the true stand under
the click, within the outline's reach. Ground without truth counts for neither.
"""

from pathlib import Path

import click
import cv2
import numpy as np
import shapely
from scipy import ndimage

from engine.annotation.outline import Click, Outliner, reach_in_pixels
from engine.geo.imagery.stack import open_stack
from engine.geo.labels.files import read_drawn
from engine.geo.labels.shapes import Labels
from engine.geo.patch import window_at
from engine.training.incremental import IncrementalLearner

from .sites import Site, site_options

CLICKS = 30


def well_inside(site: Site, code: int) -> np.ndarray:
    """Where the tool that draws labels would put the middle of one."""
    radius = np.clip(np.sqrt(np.count_nonzero(site.truth)) / 80, 2, 96)
    depth = cv2.distanceTransform((site.truth == code).view(np.uint8), cv2.DIST_L2, 3)
    return np.flatnonzero(depth >= min(radius / 2, np.median(depth[depth > 0])))


def score(site: Site, outliner: Outliner, row: int, column: int) -> tuple[float, float]:
    code, reach = site.truth[row, column], outliner.reach
    box = window_at(row, column, 2 * reach + 65).clipped(outliner.stack.grid.box)
    shape = outliner.outline([Click(shapely.Point(column + 0.5, row + 0.5))], site.names[code - 1])
    truth = site.truth[box.slices]
    outlined = (Labels.of(np.array([shape])).paint(box) >= 0) & (truth > 0)
    rows, columns = np.mgrid[box.slices]
    stands = ndimage.label((truth == code) & (np.hypot(rows - row, columns - column) <= reach))[0]
    stand = stands == stands[row - box.top, column - box.left]
    return (truth[outlined] == code).mean(), (stand & outlined).sum() / (stand | outlined).sum()


@click.command(help=__doc__)
@site_options
def main(tool: Path, folders: list[Path], seeds: list[int], work: Path) -> None:
    for folder in folders:
        site = Site(folder, tool)
        spots = [well_inside(site, code + 1) for code in range(len(site.names))]
        scores: dict[str, list[tuple[float, float]]] = {"with the model": [], "by colour": []}
        with open_stack(site.image, site.lidar) as stack:
            learner, reach = IncrementalLearner(stack), reach_in_pixels(stack, None)
            for seed in seeds:
                drawn = read_drawn(site.draw(work / f"{folder.name}-3-{seed}.gpkg", 3, seed), None)
                learnt, rng = learner.learn(learner.source_of(drawn)), np.random.default_rng(seed)
                outliners = Outliner(stack, reach, drawn, learnt), Outliner(stack, reach, drawn)
                for turn in range(CLICKS):
                    row, column = divmod(
                        int(rng.choice(spots[turn % len(spots)])), stack.grid.width
                    )
                    for own, outliner in zip(scores.values(), outliners, strict=True):
                        own.append(score(site, outliner, row, column))
        for name, own in scores.items():
            purity, overlap = np.array(own).T
            click.echo(
                f"{folder.name}, {name}: purity {purity.mean():.1%}, IoU {overlap.mean():.2f}; "
                f"{(purity < 0.8).sum()} of {len(own)} are over 20% another class"
            )


if __name__ == "__main__":
    main()

"""The Graphs task: the paper's graphs for a set of chips, as tensors and as layers."""

import json
import os
import shutil
import time
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import shapely
from safetensors.numpy import save

from ..data.chip_export import cut_chips
from ..data.chip_files import GRAPH_INDEX, INDEX, ChipList, list_chips, read_chip
from ..errors import CallunaError
from ..geo.datasets import read_grid
from ..geo.grid import apply_affine
from ..geo.imagery.bands import visible_bands
from ..geo.imagery.raster import Raster
from ..geo.legend import Legend, make_legend
from ..geo.patch import Patch
from ..geo.sensor import WHITE_PERCENTILE
from ..geo.vectors.features import write_layer
from ..geo.vectors.styles import Style
from ..graphs import BUILDERS, Graph
from ..graphs.graph import to_picture
from ..io.outputs import staging
from ..io.tables import write_table
from ..runtime import progress
from ..runtime.prefetch import prefetch
from ..tasks.declare import Result
from ..tasks.preparing import Chips, Graphs

# These bound the cost.
_NODES_PER_FILE = 1_000_000
_MOST_DRAWN_NODES = 60_000
_MOST_SAMPLED_CHIPS = 50  # to find white in
# These are set by judgement.
_FILL_GREY = 0.4  # where a chip has no data, with white at 1
_SYMBOL_SIZE = 1.2


def run(job: Graphs) -> Result:
    with staging() as stage:
        folder = stage.draft_folder(job.out)
        with progress.span(0, 0.2):
            if job.chips:
                _copy_chips(list_chips(job.chips, job.groups), folder)
            else:
                options = {
                    name: getattr(job, name)
                    for name in ("image", "labels", "class_field", "layer", "labels_crs", "size")
                }
                cut_chips(Chips(**options), folder)
        with progress.listening(progress.Listener()):
            chips = list_chips(folder, None)
        began = time.monotonic()
        with progress.span(0.2, 1):
            facts, drawn = _build(job, chips, folder)
        facts["graphs_per_second"] = len(chips.paths) / (time.monotonic() - began)
        if drawn:
            _draw(folder / "graphs.gpkg", drawn, chips, make_legend(chips.names, folder))
            facts["layers"] = str(job.out / "graphs.gpkg")
    text = f"{facts['graphs']:,} graphs with {facts['nodes']:,} nodes and {facts['edges']:,} edges"
    shown = f" Layers show the first {len(drawn):,}." if 0 < len(drawn) < facts["graphs"] else ""
    return {"folder": str(job.out), **facts, "summary": f"{text} in {job.out}.{shown}"}


def _copy_chips(chips: ChipList, folder: Path) -> None:
    """The set holds its chips, since the image branch and each augmented view need the pixels."""
    paths = [path.relative_to(chips.folder) for path in chips.paths]
    for path in progress.track(paths, "Copying chips", len(paths)):
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(chips.folder / path, folder / path)
    if chips.groups is not None:
        splits = chips.splits.tolist()
        rows = zip(
            map(Path.as_posix, paths), chips.names, chips.groups.tolist(), splits, strict=True
        )
        write_table(folder / INDEX, ["path", "class", "group", "split"], rows)


def _build(job: Graphs, chips: ChipList, folder: Path) -> tuple[Result, dict[int, Graph]]:
    """Write the graphs in files of bounded size; return the totals and the graphs to draw."""
    first = Raster(chips.paths[0])
    visible, placed = visible_bands(first.count, first.wavelengths), first.grid.crs is not None
    first.close()

    def read(path: Path) -> Patch:
        chip = read_chip(path)
        if len(chip.pixels) != first.count:
            raise CallunaError(
                f"{path.name} has other bands than {first.path.name}. Use chips from one sensor."
            )
        return chip

    # White is found as the network finds it, so that the graphs do not depend on the bit depth.
    some = map(read, chips.paths[:: len(chips.paths) // _MOST_SAMPLED_CHIPS + 1])
    colours = np.concatenate([chip.pixels[visible][:, chip.valid].ravel() for chip in some])
    colours = colours[np.isfinite(colours)]
    white = float(np.percentile(colours, WHITE_PERCENTILE)) if colours.any() else 0.0

    def build(path: Path) -> Graph:
        picture = to_picture(read(path), visible, white or 1.0, np.full(3, _FILL_GREY))
        return BUILDERS[job.graph](picture, None)

    legend = make_legend(chips.names, folder)
    cv2.setNumThreads(1)  # the chips run in parallel instead
    built = prefetch(build, chips.paths, os.cpu_count() or 1)
    pending: list[Graph] = []
    files: list[str] = []
    drawn, nodes, edges, written = {}, 0, 0, 0
    for index, graph in enumerate(progress.track(built, "Building graphs", len(chips.paths))):
        if placed and nodes < _MOST_DRAWN_NODES:
            drawn[index] = graph
        pending.append(graph)
        nodes, edges = nodes + len(graph.nodes), edges + len(graph.weights)
        if nodes - written >= _NODES_PER_FILE or index + 1 == len(chips.paths):
            files.append(f"graphs-{len(files):04}.safetensors")
            names = chips.names[index + 1 - len(pending) : index + 1]
            (folder / files[-1]).write_bytes(
                _pack(pending, [legend.index_of(name) or 0 for name in names])
            )
            pending, written = [], nodes
    paths = [path.relative_to(folder).as_posix() for path in chips.paths]
    index_of_set = {"kind": job.graph, "classes": legend.names, "files": files, "chips": paths}
    (folder / GRAPH_INDEX).write_text(json.dumps(index_of_set), encoding="utf-8")
    return {"graphs": len(paths), "nodes": nodes, "edges": edges}, drawn


def _pack(graphs: Sequence[Graph], classes: Sequence[int]) -> bytes:
    """Under torch-geometric's names. Node numbers in `edge_index` count from each graph's first."""
    return save(
        {
            "x": np.concatenate([graph.nodes for graph in graphs]),
            "pos": np.concatenate([graph.positions for graph in graphs]),
            "edge_index": np.ascontiguousarray(
                np.concatenate([graph.edges for graph in graphs], axis=1)
            ),
            "edge_weight": np.concatenate([graph.weights for graph in graphs]),
            "y": np.array(classes),
            "node_counts": np.array([len(graph.nodes) for graph in graphs]),
            "edge_counts": np.array([len(graph.weights) for graph in graphs]),
        }
    )


def _draw(path: Path, graphs: dict[int, Graph], chips: ChipList, legend: Legend) -> None:
    parts: dict[str, list[np.ndarray]] = {"edges": [], "nodes": []}
    for index, graph in graphs.items():
        grid = read_grid(chips.paths[index])
        pairs = np.unique(np.sort(graph.edges, axis=0), axis=1)
        parts["edges"].append(
            apply_affine(shapely.linestrings(graph.positions[pairs.T]), grid.transform)
        )
        parts["nodes"].append(apply_affine(shapely.points(graph.positions), grid.transform))
    for layer, geometry, symbol in (("edges", "LineString", "line"), ("nodes", "Point", "marker")):
        owners = np.repeat(list(graphs), list(map(len, parts[layer])))
        fields = {"graph": owners, "class": np.array(chips.names, object)[owners]}
        write_layer(path, layer, np.concatenate(parts[layer]), fields, grid.crs, geometry)
        Style(symbol, "class", legend.entries, _SYMBOL_SIZE).save(path, layer)

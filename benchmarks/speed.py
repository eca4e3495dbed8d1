"""Time Calluna and its peers on one image, each as a whole process.

python -m benchmarks.speed FOLDER --map big.tif --truth truth.tif --peer otb

FOLDER holds ortho.tif or image.tif, or hsi.tif and chm.tif. Training is not timed, and its results
in --work are used again.
"""

import shutil
import sys
from pathlib import Path

import click
import numpy as np
import rasterio

from engine.geo.labels.files import read_drawn
from engine.geo.vectors.features import write_layer

from .measure import Run, accuracy, calluna, measure

PEERS = ("otb", "forest", "decode", "by-window")


def repeated(source: Path, times: int, work: Path) -> Path:
    """The raster, laid `times` by `times`, with the same layout and compression."""
    out = work / f"{times}x-{source.name}"
    if not out.exists():
        with rasterio.open(source) as small:
            values, size = (
                small.read(),
                {"width": small.width * times, "height": small.height * times},
            )
            with rasterio.open(out, "w", **small.profile | size, bigtiff="if_safer") as large:
                for row, column in np.ndindex(times, times):
                    window = rasterio.windows.Window(
                        column * small.width, row * small.height, small.width, small.height
                    )
                    large.write(values, window=window)
    return out


def orfeo(image: Path, labels: Path, target: Path, out: Path) -> Run:
    """Orfeo ToolBox's random forest with its defaults. It wants integer classes."""
    if not shutil.which("otbcli_ImageClassifier"):
        raise click.ClickException("Orfeo ToolBox is not installed. On Debian: apt install otb-bin")
    model, coded = (out.with_name(f"{image.parent.name}-otb.{end}") for end in ("txt", "gpkg"))
    if not model.exists():
        drawn = read_drawn(labels, "class")
        codes = np.unique(drawn.names, return_inverse=True)[1].astype(np.int32) + 1
        coded.unlink(missing_ok=True)
        write_layer(coded, "labels", drawn.shapes, {"code": codes}, drawn.crs, "MultiPolygon")
        options = ["-io.il", image, "-io.vd", coded, "-sample.vfn", "code", "-classifier", "rf"]
        measure("otbcli_TrainImagesClassifier", *options, "-io.out", model)
    return measure("otbcli_ImageClassifier", "-in", target, "-model", model, "-out", out, "uint8")


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, resolve_path=True, path_type=Path))
@click.option(
    "--map",
    "target",
    type=click.Path(exists=True, path_type=Path),
    help="Default: the training image.",
)
@click.option("--repeat", default=1, help="Lay the training rasters this many times each way.")
@click.option("--labels", type=click.Path(exists=True, path_type=Path), help="Default: train.gpkg.")
@click.option("--truth", type=click.Path(exists=True), help="Also score each map against this.")
@click.option("--model", "models", multiple=True, default=["fast"])
@click.option("--peer", "peers", multiple=True, type=click.Choice(PEERS))
@click.option("--work", default="build/benchmarks", type=click.Path(path_type=Path))
def main(
    folder: Path,
    target: Path | None,
    repeat: int,
    labels: Path | None,
    truth: str | None,
    models: list[str],
    peers: list[str],
    work: Path,
) -> None:
    work.mkdir(parents=True, exist_ok=True)
    sources = [
        folder / name
        for name in ("ortho.tif", "image.tif", "hsi.tif", "chm.tif")
        if (folder / name).exists()
    ]
    targets = (
        [target]
        if target
        else [repeated(path, repeat, work) if repeat > 1 else path for path in sources]
    )
    labels, out = labels or folder / "train.gpkg", work / "timed.tif"
    with rasterio.open(targets[0]) as image:
        megapixels = image.width * image.height / 1e6
    first: list[float] = []

    def report(name: str, run: Run) -> None:
        first.append(run.seconds)
        scored = (
            f"; {accuracy(calluna('assess', out, '--reference', truth).result)}" if truth else ""
        )
        click.echo(
            f"{name}: {run}, {megapixels / run.seconds:.3g} Mpx/s, {run.seconds / first[0]:.1f} x "
            f"the first{scored}"
        )

    def options(paths: list[Path]) -> list[str]:
        return [f"--{kind}={path}" for kind, path in zip(("image", "lidar"), paths, strict=False)]

    for name in models:
        model = work / f"{folder.name}-{name}-0.calluna"
        if not model.exists():
            calluna("train", *options(sources), "--labels", labels, "--model", name, "--out", model)
        report(name, calluna("classify", model, *options(targets), "--out", out))
        if "by-window" in peers:
            report(
                f"{name}, window by window",
                calluna("classify", model, *options(targets), "--by-window", "--out", out),
            )
    if "decode" in peers:
        decoding = measure(sys.executable, "-m", "benchmarks.decode", targets[0])
        click.echo(f"Decoding alone: {decoding}; mapping takes {first[0] / decoding.seconds:.2f} x")
    if "forest" in peers:
        forest, script = (
            work / f"{folder.name}-forest.joblib",
            [sys.executable, "-m", "benchmarks.forest"],
        )
        if not forest.exists():
            measure(*script, "fit", forest, labels, *sources)
        report("scikit-learn's forest", measure(*script, "draw", forest, out, *targets))
    if "otb" in peers:
        report("Orfeo ToolBox's forest", orfeo(sources[0], labels, targets[0], out))


if __name__ == "__main__":
    main()

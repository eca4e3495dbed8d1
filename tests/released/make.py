"""Write the fixtures of the current file formats.

Run it once for each new version. Never change an existing folder: it stands for users' files.

python tests/released/make.py
"""

import json
import tempfile
from pathlib import Path

import rasterio
from rasterio.windows import Window

from engine import api
from engine.demo.scenes import write_rgb_scene, write_spectral_scene
from engine.models.card import FORMAT_VERSION
from engine.models.registry import NETWORKS, model_of


def corner(source, out, side):
    with (
        rasterio.open(source) as whole,
        rasterio.open(out, "w", **whole.profile | {"width": side, "height": side}) as part,
    ):
        part.write(whole.read(window=Window(0, 0, side, side)))
    return out


def main():
    folder = Path(__file__).with_name(f"format-{FORMAT_VERSION}")
    folder.mkdir()
    maps = {}
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        heath, cube = write_rgb_scene(work / "rgb", 900), write_spectral_scene(work / "cube")
        rgb = {"image": corner(heath.image, folder / "rgb.tif", 360)}
        spectral = {
            "image": corner(cube.image, folder / "cube.tif", 40),
            "lidar": [corner(cube.lidar[0], folder / "height.tif", 80)],
        }
        for network in NETWORKS:
            if network.endswith("-paper"):  # too large to keep
                continue
            scene, inputs = (
                (heath, rgb) if model_of(network) in ("plantgraphnet", "fast") else (cube, spectral)
            )
            options = (
                {"backbone": "resnet18.a1_in1k", "epochs": 10}
                if network == "plantgraphnet"
                else {"epochs": 2}
            )
            model = folder / f"{network}.calluna"
            api.train(
                image=scene.image,
                lidar=scene.lidar,
                labels=scene.labels,
                model=model_of(network),
                out=model,
                report=work / "r.html",
                **options,
            )
            api.classify(model_file=model, out=folder / "map.tif", **inputs)
            with rasterio.open(folder / "map.tif") as drawn:
                maps[network] = ["".join(map(str, row)) for row in drawn.read(1)]
        api.import_labels(image=cube.image, labels=cube.labels, out=folder / "labels.gpkg")
    (folder / "maps.json").write_text(json.dumps(maps, indent=0) + "\n")


if __name__ == "__main__":
    main()

"""Read the papers' benchmark sets from the MATLAB files in which they are passed around."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import rasterio
from affine import Affine
from scipy.io import loadmat
from scipy.io.matlab import MatReadError

from ..errors import CallunaError, listing

_MUUFL_FILE = "muufl_gulfport_campus_1_hsi_220_label"
# Copies name their files differently. These are matched without regard to case.
_NAMES = {
    "cube": (
        "italy_hsi",
        "hsi",
        "data_hs_lr",
        "hsi_data",
        "houston_hsi",
        "trento_hsi",
        "muufl_hsi",
        "augsburg_hsi",
    ),
    "lidar": (
        "italy_lidar",
        "lidar",
        "data_dsm",
        "dsm",
        "lidar_data",
        "houston_lidar",
        "trento_lidar",
        "muufl_lidar",
    ),
    "truth": ("allgrd", "gt", "all_label", "houston_gt", "trento_gt", "muufl_gt", "augsburg_gt"),
    "train": ("trlabel", "trainimage", "train_gt"),
    "test": ("tslabel", "testimage", "test_gt"),
}


@dataclass(frozen=True)
class Scene:
    """Arrays of [rows, columns] or [rows, columns, bands]. Class 0 is unlabelled."""

    cube: np.ndarray | None
    lidar: np.ndarray | None
    truth: np.ndarray
    train: np.ndarray | None  # the set's own training mask, if it has one


def find_scene(data: Path, name: str) -> Scene | None:
    """Read the set from `data`, or from a folder in it whose name holds the set's."""
    folders = [
        folder
        for folder in (data, *sorted(data.iterdir()))
        if folder.is_dir() and name in folder.name.lower()
    ]
    files = {
        file.stem.lower(): file for folder in folders for file in sorted(folder.rglob("*.mat"))
    }
    if _MUUFL_FILE in files and name == "muufl":
        return _read_muufl(files[_MUUFL_FILE])
    arrays = {
        role: next((_read_array(files[stem]) for stem in stems if stem in files), None)
        for role, stems in _NAMES.items()
    }
    cube, lidar, truth, train, test = arrays.values()
    if train is not None and test is not None:
        truth = np.maximum(train, test)
    if truth is None or (cube is None and lidar is None):
        return None
    shapes = {array.shape[:2] for array in arrays.values() if array is not None}
    if len(shapes) > 1:
        raise CallunaError(
            f"The files of {folders[0]} differ in size ({listing(shapes)}). Use one copy of the "
            "set."
        )
    # The papers read elevation alone from Trento's file, which also has intensity.
    if name == "trento" and lidar is not None and lidar.ndim == 3:
        lidar = lidar[..., 0]
    return Scene(cube, lidar, truth.clip(min=0), train)


def _load(path: Path) -> dict[str, object]:
    try:
        contents = loadmat(path, simplify_cells=True)
    except (NotImplementedError, MatReadError, ValueError, OSError) as error:
        raise CallunaError(
            f"Cannot read {path} ({error}). In MATLAB, save it again with -v7."
        ) from error
    return {key: value for key, value in contents.items() if not key.startswith("__")}


def _read_array(path: Path) -> np.ndarray:
    arrays = [
        value for value in _load(path).values() if isinstance(value, np.ndarray) and value.ndim >= 2
    ]
    if len(arrays) != 1:
        raise CallunaError(f"{path} holds {len(arrays)} rasters. Give a file with one.")
    return arrays[0]


def _read_muufl(path: Path) -> Scene:
    try:
        scene: dict = _load(path)["hsi"]  # type: ignore[assignment]
        flights = scene["Lidar"]
        lidar = (flights if isinstance(flights, dict) else flights[0])["z"]
        return Scene(scene["Data"], lidar, scene["sceneLabels"]["labels"].clip(min=0), None)
    except (KeyError, IndexError, TypeError) as error:
        raise CallunaError(f"{path} lacks {error}. Use the file as it is distributed.") from error


def write_raster(path: Path, values: np.ndarray, *, is_labels: bool = False) -> Path:
    bands = np.atleast_3d(values).transpose(2, 0, 1).astype(np.uint8 if is_labels else np.float32)
    count, height, width = bands.shape
    with rasterio.open(
        path, "w", "GTiff", width, height, count, None, Affine(1, 0, 0, 0, -1, height), bands.dtype
    ) as file:
        file.write(bands)
    return path

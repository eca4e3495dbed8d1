"""Each way of saving an image gives the clean file's map, or a message that names the cause."""

import numpy as np
import pytest
import rasterio
from affine import Affine
from rasterio.enums import ColorInterp
from support import mapped, messages, read, write_raster

from engine import api
from engine.errors import CallunaError
from engine.geo.imagery.stack import open_stack


@pytest.fixture(scope="module")
def pixels(heath):
    return read(heath.image)[:, :400, :480]


@pytest.fixture(scope="module")
def draw(heath, rgb_model, tmp_path_factory):
    def draw(values, colours=None, **profile):
        folder = tmp_path_factory.mktemp("variant")
        image = write_raster(folder / "image.tif", values, heath.image, **profile)
        if colours:
            with rasterio.open(image, "r+") as dataset:
                dataset.colorinterp = [ColorInterp[name] for name in colours]
        return mapped(rgb_model, folder, image=image)

    return draw


@pytest.fixture(scope="module")
def clean(draw, pixels):
    found = draw(pixels, tiled=True)
    assert len(np.unique(found)) > 1
    return found


SAME = {
    "strips": lambda p: (p, {"blockysize": 1}),
    "BigTIFF": lambda p: (p, {"bigtiff": "yes"}),
    "16-bit": lambda p: (p.astype(np.uint16) * 257, {}),
    "8-bit values in 16 bits": lambda p: (p.astype(np.uint16), {}),
    "float to 1": lambda p: (p / np.float32(255), {}),
    "float to 255": lambda p: (p.astype(np.float32), {}),
    "BGR": lambda p: (p[::-1], {"colours": ["blue", "green", "red"], "photometric": "minisblack"}),
    "opaque alpha": lambda p: (np.vstack([p, np.full_like(p[:1], 255)]), {"alpha": "yes"}),
    "no CRS": lambda p: (p, {"crs": None}),
    "degrees": lambda p: (
        p,
        {"crs": "EPSG:4326", "transform": Affine(3.3e-7, 0, 9, 0, -1.8e-7, 57)},
    ),
}


@pytest.mark.parametrize("kind", SAME)
def test_same_map(kind, draw, pixels, clean):
    values, profile = SAME[kind](pixels)
    assert (draw(values, **profile) == clean).mean() > 0.999


@pytest.mark.parametrize(
    ("dtype", "fill", "declared"),
    [("uint8", 0, True), ("uint8", 255, True), ("uint8", 0, False), ("int16", -9999, True),
     ("float32", -9999, False), ("float32", np.nan, True), ("float32", np.nan, False),
     ("alpha", 7, False)],
)  # fmt: skip
def test_every_kind_of_border_is_unmapped_and_leaves_the_rest_alone(
    dtype, fill, declared, draw, pixels
):
    valid = np.zeros(pixels.shape[1:], bool)
    valid[:, 160:] = True
    expected = draw(pixels, mask=valid)
    assert not expected[:, :40].any()
    assert expected[:, 40:].all()
    if dtype == "alpha":
        found = draw(
            np.vstack([np.where(valid, pixels, fill), valid[None] * np.uint8(255)]), alpha="yes"
        )
    else:
        found = draw(
            np.where(valid, pixels.astype(dtype), np.array(fill, dtype)),
            nodata=fill if declared else None,
        )
    assert (found == expected).mean() > 0.999


def test_a_pixel_with_one_band_at_nodata_is_valid(draw, pixels):
    dark = pixels.copy()
    dark[2, :200] = 0
    assert np.array_equal(draw(dark, nodata=0), draw(dark))


def test_near_infrared_that_gdal_calls_alpha_is_kept(pixels, tmp_path):
    with open_stack(write_raster(tmp_path / "rgbn.tif", np.vstack([pixels, pixels[:1]]))) as stack:
        assert stack.main.dataset.colorinterp[3] is ColorInterp.alpha
        assert stack.sensor.bands == 4


def test_a_vrt_of_many_files(heath, rgb_model, pixels, clean, tmp_path):
    bands = ["", "", ""]
    for left in range(0, 480, 120):
        write_raster(tmp_path / f"{left}.tif", pixels[:, :, left : left + 120])
        for band in range(3):
            bands[band] += (
                f'<SimpleSource><SourceFilename relativeToVRT="1">{left}.tif</SourceFilename>'
                f"<SourceBand>{band + 1}</SourceBand>"
                '<SrcRect xOff="0" yOff="0" xSize="120" ySize="400"/>'
                f'<DstRect xOff="{left}" yOff="0" xSize="120" ySize="400"/></SimpleSource>'
            )
    (tmp_path / "all.vrt").write_text(
        '<VRTDataset rasterXSize="480" rasterYSize="400"><SRS>EPSG:32632</SRS>'
        "<GeoTransform>500000,0.02,0,6330000,0,-0.02</GeoTransform>"
        + "".join(
            f'<VRTRasterBand dataType="Byte" band="{n}">{b}</VRTRasterBand>'
            for n, b in enumerate(bands, 1)
        )
        + "</VRTDataset>"
    )
    assert np.array_equal(mapped(rgb_model, tmp_path, image=tmp_path / "all.vrt"), clean)
    (tmp_path / "120.tif").unlink()
    with pytest.raises(CallunaError, match=r"120\.tif"):
        mapped(rgb_model, tmp_path, image=tmp_path / "all.vrt")


def test_smaller_than_one_window(draw, pixels):
    found = draw(pixels[:, :21, :13])
    assert found.shape == (6, 4)
    assert found.all()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda p: (np.zeros_like(p), {"nodata": 0}), "no valid pixel"),
        (lambda p: (p.astype(np.uint16) * 16, {}), "Rescale the image"),
        (lambda p: (p[:2], {}), "with 3 bands, but .* has 2"),
        (
            lambda p: (p, {"transform": Affine(0.05, 0, 500_000, 0, -0.05, 6_330_000)}),
            "twice as coarse",
        ),
    ],
)
def test_refused_with_the_cause(change, cause, draw, pixels):
    values, profile = change(pixels)
    with pytest.raises(CallunaError, match=cause):
        draw(values, **profile)


def test_a_file_cut_off_half_way_is_refused_by_every_reader(heath, rgb_model, tmp_path):
    cut = tmp_path / "cut.tif"
    rasterio.shutil.copy(heath.image, cut, driver="COG", overviews="none")
    cut.write_bytes(cut.read_bytes()[: cut.stat().st_size // 2])
    labels = {"labels": heath.labels}
    for task, options in [
        (api.classify, {"model_file": rgb_model}),
        (api.train, labels),
        (api.chips, labels),
        (api.suggest, labels),
    ]:
        with pytest.raises(CallunaError, match=r"cut\.tif.*cut off"):
            task(image=cut, out=tmp_path / "out", **options)
    assert list(tmp_path.iterdir()) == [cut]


@pytest.mark.parametrize("factor", [2, 1.5, 0.6])
def test_another_pixel_size_is_resampled(factor, heath, rgb_model, tmp_path):
    with rasterio.open(heath.image) as source:
        side = int(source.width * factor)
        values = source.read(out_shape=(3, side, side), resampling=rasterio.enums.Resampling.cubic)
        transform = source.transform @ Affine.scale(1 / factor)
    image = write_raster(tmp_path / "other.tif", values, transform=transform)
    with messages() as heard:
        api.classify(model_file=rgb_model, image=image, out=tmp_path / "map.tif")
    assert "Resampling" in heard[0]
    assert api.assess(map=tmp_path / "map.tif", reference=heath.reference)["overall_accuracy"] > 0.9
    with rasterio.open(tmp_path / "map.tif") as drawn:
        assert drawn.res[0] / transform.a == pytest.approx(int(4 * factor))
        assert drawn.width * drawn.res[0] >= side * transform.a - 1e-6


@pytest.mark.slow
def test_constant_and_dead_bands_are_ignored(cube, tmp_path):
    values = read(cube.image).astype(np.float32)
    values[3], values[4], values[5, ::7] = 0, np.nan, -9999
    image = write_raster(tmp_path / "cube.tif", values, cube.image)
    result = api.train(
        image=image, lidar=cube.lidar, labels=cube.labels, epochs=3, out=tmp_path / "m.calluna"
    )
    assert result["validation"]["overall_accuracy"] > 0.95


def test_too_many_bands_are_refused(tmp_path, cube):
    image = write_raster(tmp_path / "deep.tif", np.ones((1001, 2, 2), np.uint8))
    with pytest.raises(CallunaError, match="limit is 1,000"):
        api.train(image=image, labels=cube.labels, out=tmp_path / "m.calluna")


def test_near_infrared_tagged_as_alpha_does_not_weight_the_resampling(pixels, tmp_path):
    values = np.vstack([pixels, pixels[:1] // 4])
    found = []
    for name, profile in {"tagged": {}, "plain": {"photometric": "minisblack"}}.items():
        with open_stack(write_raster(tmp_path / f"{name}.tif", values, **profile)) as stack:
            stack.grid = stack.native.scaled(2, 2)
            found.append(stack.read(stack.grid.box).pixels)
    assert np.array_equal(*found)


def test_a_local_crs_counts_as_none(heath, tmp_path):
    local = write_raster(
        tmp_path / "local.tif",
        read(heath.image),
        heath.image,
        crs='LOCAL_CS["Site",UNIT["metre",1]]',
    )
    assert api.chips(image=local, labels=heath.labels, out=tmp_path / "chips")["chips"] > 20

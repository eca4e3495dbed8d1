"""Rasters that QGIS shows and the engine's GDAL cannot open: rare formats, and web layers."""

import json
import socket
from pathlib import Path

from calluna.plugin.handover import Handover
from dialogs import press_run, run_dialog
from hands import CANVAS, click, open_panel
from osgeo import gdal
from qgis import core
from qgis.core import QgsRasterLayer
from tools import GIVEN, WORK, add, refused, run, screenshot, wait_until

SERVER, PROJECT = GIVEN["server"], core.QgsProject.instance()
SITE = "500000,500150,6329900,6330000 [EPSG:32632]"
ORIGINAL = gdal.Open(GIVEN["image"]).ReadRaster()


def saved_as(name, source=GIVEN["image"], **options):
    gdal.Translate(str(WORK / name), str(source), **options).FlushCache()
    return str(WORK / name)


def handed_over(layer):
    handover = Handover()
    path = handover.raster(layer)
    handover.write(core.QgsProcessingFeedback())
    return path


def wms(folder="wms"):
    options = "crs=EPSG:32632&format=image/png&layers=ortho&styles="
    return QgsRasterLayer(f"{options}&url={SERVER}/{folder}", "Ortho", "wms")


def xyz(folder="xyz"):
    return QgsRasterLayer(
        f"type=xyz&zmax=20&url={SERVER}/{folder}/{{z}}/{{x}}/{{y}}", "Tiles", "wms"
    )


def fetch(layer, name, **values):
    values = {"LAYER": layer, "EXTENT": SITE, "PIXEL_SIZE": 0.25, **values}
    return run("fetchimage", {**values, "OUTPUT": str(WORK / name)})["OUTPUT"]


def check_rare_formats_are_copied_with_their_pixels():
    sources = [
        saved_as("kea æ.kea", format="KEA"),
        saved_as("hdf4.hdf", format="HDF4Image"),
        saved_as("jxl.tif", creationOptions=["COMPRESS=JXL"]),
        saved_as("mosaic.vrt", WORK / "jxl.tif"),
        GIVEN["image"] + "|option:NUM_THREADS=2",
    ]
    for source in sources:
        copy = handed_over(QgsRasterLayer(source))
        assert copy.name.endswith(".qgis-copy.tif"), source
        assert gdal.Open(str(copy)).ReadRaster() == ORIGINAL, source
    assert handed_over(QgsRasterLayer(saved_as("plain.vrt"))) == WORK / "plain.vrt"


def check_a_copy_serves_until_its_source_changes():
    source = saved_as("flight.kea", format="KEA")
    first = handed_over(QgsRasterLayer(source))
    made = first.stat().st_mtime_ns
    assert handed_over(QgsRasterLayer(source)).stat().st_mtime_ns == made
    saved_as("flight.kea", format="KEA", bandList=[3, 2, 1])
    assert gdal.Open(str(handed_over(QgsRasterLayer(source)))).ReadRaster() != ORIGINAL


def check_an_image_that_qgis_warps_is_warped():
    corners = [(0, 0, 0), (60, 0, 0), (0, 60, 0), (60, 60, 8)]
    points = [gdal.GCP(500_000 + x + off, 6_330_000 - y, 0, x, y) for x, y, off in corners]
    layer = QgsRasterLayer(saved_as("scan.tif", GCPs=points, outputSRS="EPSG:32632"))
    copy = QgsRasterLayer(str(handed_over(layer)))
    assert (copy.extent(), copy.crs()) == (layer.extent(), layer.crs())


def check_a_rare_format_and_an_address_give_the_same_map():
    """The test compares them."""
    for name, source in (("jxl", str(WORK / "jxl.tif")), ("url", f"/vsicurl/{SERVER}/image.tif")):
        values = {"IMAGE": QgsRasterLayer(source), "MODEL_FILE": GIVEN["model"]}
        run("classify", {**values, "OUTPUT": str(WORK / f"{name}_map.tif")})


def check_a_saved_job_holds_its_copy():
    values = {"IMAGE": str(WORK / "jxl.tif"), "LABELS": GIVEN["labels"]}
    job = Path(run("savejob", {**values, "OUTPUT": str(WORK / "job")})["OUTPUT"])
    named = json.loads((job / "job.json").read_text())["files"]["image"]
    assert gdal.Open(str(job / Path(named).name)).ReadRaster() == ORIGINAL


def check_parts_of_web_layers_are_saved():
    """The test checks each pixel."""
    fetch(wms(), "wms.tif", PIXEL_SIZE=0.1)
    fetch(xyz(), "xyz.tif", PIXEL_SIZE=0.08)


def check_a_part_of_a_file_keeps_its_pixels():
    part = fetch(GIVEN["image"], "part.tif", PIXEL_SIZE=None, EXTENT="500003.4,500020,6329990,7e6")
    assert (gdal.Open(part).RasterXSize, gdal.Open(part).RasterYSize) == (17, 10)
    assert gdal.Open(part).ReadRaster(band_list=[1, 2, 3]) == gdal.Open(GIVEN["image"]).ReadRaster(
        3, 0, 17, 10
    )


def check_a_part_of_a_file_keeps_what_is_known_of_its_bands():
    described = gdal.Open(saved_as("described.tif", maskBand="none"), gdal.GA_Update)
    described.GetRasterBand(3).SetColorInterpretation(gdal.GCI_RedEdgeBand)
    described.GetRasterBand(3).SetMetadataItem("wavelength", "717")
    del described
    layer = QgsRasterLayer(str(WORK / "described.tif"))
    layer.dataProvider().setUserNoDataValue(1, [core.QgsRasterRange(7, 7)])
    part = gdal.Open(fetch(layer, "coarse.tif", PIXEL_SIZE=2))
    band = part.GetRasterBand(3)
    assert part.GetGeoTransform() == (500_000, 2, 0, 6_330_000, 0, -2)
    assert (band.GetMetadataItem("wavelength"), band.GetNoDataValue()) == ("717", 7)
    assert band.GetColorInterpretation() == gdal.GCI_RedEdgeBand


def check_a_formula_is_saved_with_its_values():
    source = f"?crs=EPSG:32632&extent=500000,6329990,500010,6330000&width=10&height=10&formula=%22a@1%22/2&a:uri={GIVEN['image']}&a:provider=gdal"  # noqa: E501
    halved = gdal.Open(
        fetch(QgsRasterLayer(source, "f", "virtualraster"), "f.tif", PIXEL_SIZE=None)
    )
    whole = gdal.Open(GIVEN["image"]).ReadAsArray(0, 0, 10, 10)[0]
    assert (halved.ReadAsArray() == whole / 2).all()


def check_no_image_comes_of_a_failure():
    with refused("status 500"):
        fetch(wms("broken"), "failed.tif")
    with refused("answered with an error"):
        fetch(wms("refusing"), "failed.tif")
    with refused("shows nothing there"):
        fetch(xyz("elsewhere"), "failed.tif")
    with refused("status 500"):
        fetch(xyz("broken"), "failed.tif")
    with refused("no pixel size of its own"):
        fetch(wms(), "failed.tif", PIXEL_SIZE=None)
    with refused("the limit is"):
        fetch(wms(), "failed.tif", PIXEL_SIZE=0.001)
    with refused("lies outside"):
        fetch(wms(), "failed.tif", EXTENT="0,10,0,10 [EPSG:32632]")
    with refused("Choose another name"):
        fetch(wms(), "wms.tif")
    with refused("calluna:fetchimage"):
        run(
            "classify", {"IMAGE": xyz(), "MODEL_FILE": GIVEN["model"], "OUTPUT": "TEMPORARY_OUTPUT"}
        )
    assert not list(WORK.glob("*failed*"))


def log_of_failed_fetch(layer):
    try:
        run_dialog("fetchimage", {"LAYER": add(layer), "EXTENT": SITE, "PIXEL_SIZE": 1})
    except AssertionError as failure:
        return str(failure)
    finally:
        PROJECT.clear()
    return ""


def check_failed_requests_are_heard_from_the_dialogs_thread():
    assert "status 500" in log_of_failed_fetch(wms("broken"))
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{unanswered.getsockname()[1]}/{{z}}/{{x}}/{{y}}"
        dead = QgsRasterLayer(f"type=xyz&zmax=20&url={address}", "Dead", "wms")
        assert "could not be reached" in log_of_failed_fetch(dead)


def check_the_panel_converts_a_file_and_fetches_a_web_layer():
    PROJECT.setPresetHomePath(str(WORK))
    add(QgsRasterLayer(saved_as("new.kea", format="KEA"), "new"))
    panel = open_panel()
    wait_until(lambda: panel.live.is_open and panel.form.new.isEnabled(), 30)
    assert not panel.form.fetch.isVisible()
    add(wms())
    wait_until(panel.form.fetch.isVisible, 10)
    CANVAS.setExtent(core.QgsRectangle(500_000, 6_329_900, 500_100, 6_330_000))
    screenshot("web-layer")
    click(panel.form.fetch)
    dialog = panel.web_image._dialog
    dialog.mainWidget().wrappers["PIXEL_SIZE"].setWidgetValue(0.5, core.QgsProcessingContext())
    screenshot("fetch", dialog)
    (image,) = press_run(dialog).layers.values()
    wait_until(lambda: panel.form.image.currentLayer() == image, 5)
    assert (image.name(), image.source()) == ("image_1", str(WORK / "image_1.tif"))
    assert image.extent().contains(core.QgsRectangle(500_001, 6_329_901, 500_099, 6_329_999))

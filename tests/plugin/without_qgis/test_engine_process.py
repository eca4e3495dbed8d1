"""Finding Python, and starting and ending the engine. These also run under Wine."""

import os
import sys
import time
from pathlib import Path

import psutil
import pytest
import rasterio
from rasterio.io import MemoryFile
from standalone import Feedback, packaged, plugin
from support import ROOT, read

PYTHON = Path(sys.executable)
Runner, Cancelled = plugin("runner").Runner, plugin("process").Cancelled

# QGIS's program, its Python's prefix, the Python to find, and others that lie in wait.
LAYOUTS = {
    "windows": ("bin/qgis-bin.exe", "apps/Py", "apps/Py/python.exe", "bin/python3.exe"),
    "macos 3.40": ("MacOS/QGIS", "Resources", "MacOS/bin/python3"),
    "macos 3.44": ("MacOS/QGIS", "Frameworks", "MacOS/python", "MacOS/python3.12"),
    "flatpak": ("app/bin/qgis", "usr", "usr/bin/python3"),
    "linux": ("usr/bin/qgis", "usr", "usr/bin/python3", "usr/bin/python"),
}


@pytest.mark.parametrize("names", LAYOUTS.values(), ids=LAYOUTS)
def test_qgiss_python_is_found(names, tmp_path):
    program, prefix, python, *others = (tmp_path / name for name in names)
    for file in (program, python, *others):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
    assert plugin("installation").qgis_python(str(program), str(prefix), "3.12") == python


def test_what_the_engine_inherits():
    kept = {
        "HTTPS_PROXY": "p",
        "REQUESTS_CA_BUNDLE": "C:\\Office\\proxy.pem",
        "HF_HOME": "h",
        "CUDA_VISIBLE_DEVICES": "0",
        "OSGEO4W_ROOT": "C:\\OSGeo4W",
    }
    dropped = {
        "SSL_CERT_FILE": "C:\\OSGeo4W\\bin\\curl-ca-bundle.crt",
        "SSL_CERT_DIR": "c:/osgeo4w/apps/openssl/certs",
        **dict.fromkeys(["PYTHONPATH", "PROJ_LIB", "GDAL_DATA", "QT_PLUGIN_PATH"], "x"),
        **dict.fromkeys(["LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH"], "x"),
    }
    inherited = {**kept, **dropped, "PATH": "c:\\osgeo4w\\bin;C:\\Windows;C:\\OSGeo4W-tools"}
    assert plugin("inherited").for_engine(inherited, ";") == kept | {
        "PATH": "C:\\Windows;C:\\OSGeo4W-tools",
        "PYTHONUTF8": "1",
        "PYTHONNOUSERSITE": "1",
    }


def test_a_cancel_ends_the_whole_tree():
    sleeper = "import os, time; print(os.getpid(), flush=True); time.sleep(600)"
    parent = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {sleeper!r}])"
    child = plugin("process").Child([PYTHON, "-c", parent], os.environ, ROOT)
    grandchild = psutil.Process(int(next(child.lines(lambda: False))))
    with pytest.raises(Cancelled):
        list(child.lines(lambda: True))
    deadline = time.monotonic() + 20
    while grandchild.is_running() and grandchild.status() != psutil.STATUS_ZOMBIE:
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_cancelled_run_leaves_nothing(site, tmp_path):
    folder = tmp_path / "Næs ø å"
    task = packaged("engine.tasks.training").Train(
        image=site["image"], labels=site["labels"], out=folder / "m.calluna"
    )
    feedback = Feedback(cancels=lambda: feedback.percent > 0)
    with pytest.raises(Cancelled):
        Runner(feedback, os.environ, {}).run(PYTHON, task)
    assert not list(folder.iterdir())


def test_the_engine_waits_until_an_open_output_is_closed(stripes, tmp_path):
    out = tmp_path / "Næs ø å.tif"
    out.write_bytes(stripes.read_bytes())
    task = packaged("engine.tasks.finishing").Tidy(stripes, min_area=2000, out=out)
    with rasterio.open(out) as shown:

        def let_go(files):
            assert (files, out.read_bytes()) == ([out], stripes.read_bytes())
            shown.close()
            return ""

        Runner(Feedback(), os.environ, {}, let_go).run(PYTHON, task)
        assert shown.closed
    assert set(read(out).ravel()) == {1, 2}


def test_the_engine_reads_each_format_that_the_plugin_leaves_unconverted():
    formats = plugin("rasters.formats")
    with rasterio.Env() as gdal:
        assert not set(formats.DRIVERS) - set(gdal.drivers())
    for codec in formats.TIFF_CODECS:
        size = {"width": 16, "height": 16, "count": 3, "dtype": "uint8"}
        with MemoryFile() as file:
            file.open(driver="GTiff", compress=codec, **size).close()
            with file.open() as image:
                stored = image.tags(ns="IMAGE_STRUCTURE").get("COMPRESSION", "NONE")
        assert stored == codec
    assert formats.is_readable("GTiff", "YCbCr JPEG")
    assert not formats.is_readable("GTiff", "JXL")
    assert not any(formats.is_readable(driver, "") for driver in ("ECW", "MrSID", "KEA"))

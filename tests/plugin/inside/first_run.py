"""From the zip alone to the demo, in an environment that would break any Python it leaked into."""

import os
import re
from pathlib import Path

import processing
from calluna.plugin import environment, installation
from dialogs import palette, run_dialog
from qgis import core, utils
from qgis.PyQt.QtWidgets import QPushButton
from tools import GIVEN, WORK, refused

os.environ.update(
    PYTHONHOME="/no/such/python", PROJ_DATA="/no/such/proj", GDAL_DRIVER_PATH="/no/such/drivers"
)
PLACE = installation.Installation.in_profile()


def check_a_missing_engine_is_offered():
    with refused("calluna:setup"):
        environment.engine_python()
    assert [b.text() for b in utils.iface.messageBar().currentItem().findChildren(QPushButton)] == [
        "Set up…"
    ]


def check_a_wheel_with_the_wrong_checksum_is_refused():
    wheel = next(Path(GIVEN["wheels"]).glob("uv-*.whl"))
    (WORK / wheel.name).write_bytes(wheel.read_bytes() + b"x")
    with refused("expected checksum"):
        processing.run("calluna:setup", {"WHEELS": str(WORK)})


def check_a_cancelled_set_up_is_not_taken_for_a_finished_one():
    feedback = core.QgsProcessingFeedback()
    feedback.progressChanged.connect(lambda percent: percent >= 15 and feedback.cancel())
    with refused("Cancelled"):
        processing.run("calluna:setup", {"WHEELS": GIVEN["wheels"]}, feedback=feedback)
    assert PLACE.python.exists()
    assert not PLACE.is_current


def check_the_set_up_and_the_demo():
    feedback = core.QgsProcessingFeedback()
    processing.run("calluna:setup", {"WHEELS": GIVEN["wheels"]}, feedback=feedback)
    assert feedback.textLog().index("GB") < feedback.textLog().index("Getting uv")
    assert "æøå" in str(environment.engine_python())
    outcome = run_dialog("demo", {"OUTPUT": str(WORK / "demo")})
    layers, accuracies = outcome.layers, re.findall(r"([\d.]+)% right on its", outcome.log)
    assert [float(accuracy) > 95 for accuracy in accuracies[:2]] == [True, True]
    assert list(layers) == ["Synthetic map", "Synthetic heath"]
    assert palette(layers["Synthetic map"])["calluna"] == "#9b4f96"
    assert len(list(WORK.glob("demo/*/synthetic_map.tif"))) == 3
    page = (WORK / "demo" / "report.html").read_text("utf-8")
    assert re.search(r"Willow \(<i>Salix</i>\)</th>\s*(<td>[\d.]+</td>){3}<td><b>\+\d\d", page)


def check_an_upgrade_is_noticed():
    with installation.LOCK.open("a") as lock:
        lock.write("# newer\n")
    with refused("needs updating"):
        environment.engine_python()


def check_an_existing_python_is_tested_and_remembered():
    with refused("cannot run the engine"):
        processing.run("calluna:setup", {"PYTHON": "/bin/false"})
    processing.run("calluna:setup", {"PYTHON": GIVEN["python"]})
    assert str(environment.engine_python()) == GIVEN["python"]


def check_qgiss_python_is_found_on_each_system():
    layouts = {
        "windows": ("bin/qgis-bin.exe", "apps/Python312", "apps/Python312/python.exe"),
        "macos-3": ("Contents/MacOS/QGIS", "Contents/Resources", "Contents/MacOS/bin/python3"),
        "macos-4": ("Contents/MacOS/QGIS", "Contents/Frameworks", "Contents/MacOS/python3.12"),
        "flatpak": ("app/bin/qgis", "usr", "usr/bin/python3"),
        "linux": ("usr/bin/python3", "usr", "usr/bin/python3"),
    }
    for system, names in layouts.items():
        program, prefix, python = (WORK / system / name for name in names)
        for file in (program, python):
            file.parent.mkdir(parents=True, exist_ok=True)
            file.touch()
        assert installation.qgis_python(str(program), str(prefix), "3.12") == python
    assert (
        installation.Installation(WORK, "win32").python
        == WORK / "engine" / "Scripts" / "python.exe"
    )


def check_what_the_engine_inherits():
    kept = {
        "HTTPS_PROXY": "p",
        "SSL_CERT_FILE": "c",
        "HF_HOME": "h",
        "CUDA_VISIBLE_DEVICES": "0",
        "OSGEO4W_ROOT": "C:\\OSGeo4W",
    }
    dropped = dict.fromkeys(
        [
            "PYTHONPATH",
            "PROJ_LIB",
            "GDAL_DATA",
            "QT_PLUGIN_PATH",
            "LD_LIBRARY_PATH",
            "DYLD_LIBRARY_PATH",
        ],
        "x",
    )
    inherited = {**kept, **dropped, "PATH": "c:\\osgeo4w\\bin;C:\\Windows"}
    assert environment.without_qgis(inherited, ";") == {**kept, "PATH": "C:\\Windows"}
    settings = {
        "proxyEnabled": True,
        "proxyType": "HttpProxy",
        "proxyHost": "127.0.0.1",
        "proxyPort": "3128",
        "proxyUser": "a@b",
    }
    for key, value in settings.items():
        core.QgsSettings().setValue(f"proxy/{key}", value)
    core.QgsNetworkAccessManager.instance().setupDefaultProxyAndCache()
    assert environment.child_environment()["HTTPS_PROXY"] == "http://a%40b:@127.0.0.1:3128"

"""From the zip alone to the demo, in an environment that would break any Python it leaked into."""

import os
import re
import sys
import zipfile

import processing
from calluna.plugin import environment, installation
from dialogs import palette, run_dialog
from hands import answer_dialog
from processing.core.ProcessingConfig import ProcessingConfig
from qgis import core, utils
from qgis.PyQt.QtWidgets import QPushButton
from tools import GIVEN, WORK, refused

os.environ.update(
    PYTHONHOME=sys.prefix, PROJ_DATA="/no/such/proj", GDAL_DRIVER_PATH="/no/such/drivers"
)
PLACE = environment.own_installation()


def check_a_missing_engine_is_offered():
    with refused("calluna:setup"):
        environment.engine_python()
    assert [b.text() for b in utils.iface.messageBar().currentItem().findChildren(QPushButton)] == [
        "Set up…"
    ]


def check_a_wheel_with_the_wrong_checksum_is_refused():
    with zipfile.ZipFile(WORK / "uv-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("uv-1.0.data/scripts/uv", "")
    with refused("expected checksum"):
        processing.run("calluna:setup", {"WHEELS": str(WORK)})


def check_a_cancelled_set_up_is_not_taken_for_a_finished_one():
    feedback = core.QgsProcessingFeedback()
    feedback.progressChanged.connect(lambda percent: percent >= 15 and feedback.cancel())
    with refused("Cancelled"):
        processing.run("calluna:setup", {"BUILD": "standard"}, feedback=feedback)
    assert PLACE.python.exists()
    assert not PLACE.is_current


def check_the_set_up_and_the_demo():
    feedback = core.QgsProcessingFeedback()
    processing.run("calluna:setup", {"BUILD": "standard"}, feedback=feedback)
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
    ProcessingConfig.setSettingValue("OUTPUTS_FOLDER", str(WORK))  # the dialog wants it to exist
    answer_dialog(lambda options: None)
    utils.iface.showOptionsDialog(currentPage="processingOptions")
    assert str(environment.engine_python()) == GIVEN["python"]


def check_the_engine_gets_qgiss_proxy():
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
    assert environment.qgis_environment()["HTTPS_PROXY"] == "http://a%40b:@127.0.0.1:3128"

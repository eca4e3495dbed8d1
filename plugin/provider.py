"""The Processing provider."""

from __future__ import annotations

from processing.core.ProcessingConfig import ProcessingConfig, Setting
from qgis.core import QgsProcessingProvider
from qgis.PyQt.QtGui import QIcon

from ..engine.tasks import TASKS
from . import ICON
from .algorithm import TaskAlgorithm
from .environment import PYTHON_SETTING
from .fetch_image import FetchImage, FetchImageAlgorithm
from .setup.algorithm import SetUp, SetUpAlgorithm

_RASTER_DRIVERS = {"tif": "GTiff", "tiff": "GTiff", "vrt": "VRT"}  # the last for a map in parts


class CallunaProvider(QgsProcessingProvider):
    def id(self) -> str:
        return "calluna"

    def name(self) -> str:
        return "Calluna"

    def icon(self) -> QIcon:
        return QIcon(ICON)

    def svgIconPath(self) -> str:
        return ICON

    def load(self) -> bool:
        ProcessingConfig.settingIcons[self.name()] = self.icon()
        title = "Engine Python (empty: Calluna's own)"
        setting = Setting(self.name(), PYTHON_SETTING, title, "", valuetype=Setting.FILE)
        ProcessingConfig.addSetting(setting)
        setting.read()
        self.refreshAlgorithms()
        return True

    def unload(self) -> None:
        ProcessingConfig.removeSetting(PYTHON_SETTING)

    def loadAlgorithms(self) -> None:
        for task in TASKS:
            if task.group:
                self.addAlgorithm(TaskAlgorithm(task))
        self.addAlgorithm(SetUpAlgorithm(SetUp))
        self.addAlgorithm(FetchImageAlgorithm(FetchImage))

    def supportedOutputRasterLayerExtensions(self) -> list[str]:
        return list(_RASTER_DRIVERS)

    def supportedOutputRasterLayerFormatAndExtensions(self) -> list[tuple[str, str]]:
        """What QGIS 4 asks instead."""
        return [(driver, ending) for ending, driver in _RASTER_DRIVERS.items()]

    def supportedOutputVectorLayerExtensions(self) -> list[str]:
        return ["gpkg"]

    def supportsNonFileBasedOutput(self) -> bool:
        return False

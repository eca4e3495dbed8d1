"""Run the jobs that the test gives, as qgis_process or the Toolbox would, and note each message."""

import json

from qgis.core import QgsProcessingException, QgsProject, QgsRasterLayer, QgsVectorLayer
from tools import GIVEN, WORK, run


def as_shown(path):
    """The layer that a user gets by dragging the file into QGIS."""
    kind = QgsRasterLayer if path.endswith((".tif", ".vrt")) else QgsVectorLayer
    return QgsProject.instance().addMapLayer(kind(path, "given")).id()


def check_each_job_ends():
    messages = []
    for name, values, shown in GIVEN["jobs"]:
        try:
            run(name, values | {key: as_shown(values[key]) for key in shown})
            messages.append(None)
        except QgsProcessingException as error:
            messages.append(str(error))
        QgsProject.instance().removeAllMapLayers()
    (WORK / "messages.json").write_text(json.dumps(messages))

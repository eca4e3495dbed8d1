"""The algorithm that sets up the engine."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from processing.core.ProcessingConfig import ProcessingConfig
from qgis.core import (
    QgsProcessingContext,
    QgsProcessingException,
    QgsProcessingFeedback,
)

from ...engine.errors import CallunaError
from ...engine.tasks.declare import Kind, Task, option
from ..algorithm import CallunaAlgorithm, Values
from ..environment import PYTHON_SETTING, named_python, own_installation, qgis_environment
from .installer import Installer


@dataclass
class SetUp(Task):
    """Install the engine: PyTorch and its libraries, in a private Python inside your QGIS profile.

    It downloads about 0.5 GB and takes about 2 GB of disk, or 3.5 GB and 7 GB with support for an
    NVIDIA GPU. QGIS's own Python is not changed. You can cancel, and run it again later.
    """

    name = "setup"
    title = "Set up the engine"
    group = "Get started"

    build: str = option(
        Kind.CHOICE,
        "Build of PyTorch",
        "'auto' is the smallest that can use your graphics card. 'cpu' is the smallest of "
        "all. 'standard' is the package index's own.",
        "auto",
        choices=("auto", "cpu", "standard"),
    )
    wheels: Path | None = option(
        Kind.FOLDER,
        "Folder of wheels",
        "Install from these files, for a machine without a network.",
        advanced=True,
    )
    python: Path | None = option(
        Kind.FILE,
        "Existing Python",
        "Install nothing: test this Python and use it from now on.",
        advanced=True,
    )


class SetUpAlgorithm(CallunaAlgorithm):
    job: SetUp

    def prepareAlgorithm(
        self, values: Values, context: QgsProcessingContext, feedback: QgsProcessingFeedback
    ) -> bool:
        self.read_job(values, context)
        self.handover.close()
        self.place = own_installation()
        self.python = self.job.python or self.place.python
        return True

    def processAlgorithm(
        self, values: Values, context: QgsProcessingContext, feedback: QgsProcessingFeedback
    ) -> Values:
        installer = Installer(self.place, feedback, qgis_environment(), self.job.wheels)
        try:
            self.job.check()
            if self.job.python:
                installer.self_test(self.job.python)
            else:
                feedback.pushInfo(" ".join(SetUp.help().split("\n\n")[1].split()))
                installer.install(self.job.build)
        except (CallunaError, OSError) as error:
            raise QgsProcessingException(str(error)) from error
        feedback.setProgress(100)
        return {"SUMMARY": f"The engine is ready: {self.python}"}

    def postProcessAlgorithm(
        self, context: QgsProcessingContext, feedback: QgsProcessingFeedback
    ) -> Values:
        # Through Processing, whose options dialog would otherwise save its own, earlier value.
        ProcessingConfig.setSettingValue(PYTHON_SETTING, str(self.job.python or ""))
        if os.environ.get(PYTHON_SETTING) and named_python() != self.python:
            feedback.pushWarning(
                f"The variable {PYTHON_SETTING} names another Python, which is used instead."
            )
        return {}

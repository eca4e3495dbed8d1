"""Which Python runs the engine, and QGIS's variables and proxy."""

from __future__ import annotations

import os
from pathlib import Path
from urllib.parse import quote

from qgis.core import QgsApplication, QgsNetworkAccessManager, QgsProcessingException, QgsSettings
from qgis.PyQt.QtCore import QObject, pyqtSignal
from qgis.PyQt.QtNetwork import QNetworkProxy

from .installation import Installation

PYTHON_SETTING = "CALLUNA_PYTHON"
SETTING_KEY = f"Processing/Configuration/{PYTHON_SETTING}"


class _Notices(QObject):
    engine_needed = pyqtSignal(str)  # the window, if there is one, then offers the set-up


notices = _Notices()


def named_python() -> Path | None:
    """The Python that the user chose, if any."""
    setting = QgsSettings().value(SETTING_KEY, "")
    named = os.environ.get(PYTHON_SETTING) or setting
    if not named:
        return None
    python = Path(str(named).strip().strip('"')).expanduser().absolute()
    if not python.is_file():
        raise QgsProcessingException(
            f"The engine's Python, {python}, does not exist. Correct the variable "
            f"{PYTHON_SETTING}, or the setting under Options > Processing > Providers > Calluna."
        )
    return python


def engine_python() -> Path:
    python = named_python()
    if python is not None:
        return python
    own = own_installation()
    if own.is_current:
        return own.python
    state = "needs updating for this version" if own.stamp.exists() else "is not set up yet"
    notices.engine_needed.emit(f"The engine {state}.")
    raise QgsProcessingException(
        f"Calluna's engine {state}. Run 'Set up the engine' (calluna:setup) once."
    )


def own_installation() -> Installation:
    """In the profile, not the plugin's folder, which QGIS deletes on each upgrade."""
    return Installation(Path(QgsApplication.qgisSettingsDirPath(), "calluna").absolute())


def qgis_environment() -> dict[str, str]:
    return {**os.environ, **proxy_variables()}


def proxy_variables() -> dict[str, str]:
    """The HTTP proxy set in QGIS's own options."""
    manager = QgsNetworkAccessManager.instance()
    proxy = manager.fallbackProxy()
    kinds = (QNetworkProxy.ProxyType.HttpProxy, QNetworkProxy.ProxyType.HttpCachingProxy)
    if proxy.type() not in kinds or not proxy.hostName():
        return {}
    login = f"{quote(proxy.user(), '')}:{quote(proxy.password(), '')}@" if proxy.user() else ""
    address = f"http://{login}{proxy.hostName()}:{proxy.port()}"
    return dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"), address)

"""Tell from the last lines of uv, pip or the self-test why a step failed."""

from __future__ import annotations

import re
from typing import NamedTuple

from ...engine.errors import CallunaError
from .machine import VISUAL_CPP


class Cause(NamedTuple):
    signs: str  # a pattern
    remedy: str
    is_of_index: bool = False  # whether another build, from another index, may fare better


# The first that fits counts: a refused certificate also reads as a failed download.
_CAUSES = (
    Cause(
        r"No space left|not enough space|os error (28|112)\b|quota exceeded",
        "The disk is full. Make room, and run the set-up again.",
    ),
    Cause(
        r"(os error|WinError) 206\b|name or extension is too long",
        "A path is too long for Windows. Use a QGIS profile with a shorter path.",
    ),
    Cause(
        # Windows's own words are in the user's language, and elsewhere these numbers differ.
        r"WinError (5|32)\b|(?<!output error \()(?<!pipe \()os error (5|32)\b",
        "A file is in use, by a running engine or a virus scanner, or you may not write there. "
        "Close Calluna's panel, and run the set-up again.",
    ),
    Cause(
        r"(os error|WinError) (1260|4551)\b|Application Control|blocked by group policy",
        "This machine's policy forbids programs in your QGIS profile. Ask its administrator.",
    ),
    Cause(r"WinError (126|1114)\b|DLL load failed", VISUAL_CPP),
    Cause(
        r"Permission denied|Read-only file system",
        "You may not write or run programs in your QGIS profile's folder. Check its permissions.",
    ),
    Cause(
        r"invalid peer certificate|UnknownIssuer|CERTIFICATE_VERIFY_FAILED",
        "A server's certificate is not trusted. If your network inspects traffic, add its "
        "certificate to the system's, or name it in the variable SSL_CERT_FILE.",
        True,
    ),
    Cause(
        r"ProxyError|proxy authentication|tunnel error",
        "The proxy refused or could not be reached. Check it under Settings > Options > Network.",
        True,
    ),
    Cause(
        r"Hash mismatch",
        "A file does not have its pinned checksum, so it was damaged or changed on its way.",
    ),
    Cause(
        r"dns error|lookup address|Failed to (fetch|download)|error sending request|timed out"
        r"|NewConnectionError|Connection (refused|reset)",
        "A server could not be reached. Check the network and the proxy, and run the set-up again.",
        True,
    ),
    Cause(
        r"No interpreter found",
        "The engine's version of Python is not installed, and was not downloaded. Install it.",
    ),
    Cause(
        r"No solution found|No matching distribution",
        "The package index or the folder of wheels lacks a library for this machine, named below.",
        True,
    ),
    Cause(
        r"ModuleNotFoundError",
        "It lacks a library, named below. Install those in the plugin's requirements.txt.",
    ),
)


class StepFailed(CallunaError):
    def __init__(self, failure: str, lines: list[str], code: int | None) -> None:
        output = "\n".join(lines)
        flowing = " ".join(output.split())  # uv wraps its lines
        unknown = Cause("", f"It stopped with code {code}.")
        fitting = (cause for cause in _CAUSES if re.search(cause.signs, flowing, re.IGNORECASE))
        self.cause = next(fitting, unknown)
        ending = f" It ended with:\n{output}" if output else ""
        super().__init__(f"{failure}. {self.cause.remedy}{ending}")

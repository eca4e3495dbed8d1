"""Windows' counterpart of a process group."""

from __future__ import annotations

import ctypes
import struct
import weakref
from ctypes import c_void_p as Handle
from typing import Any

_MAY_JOIN_AND_END = 0x0100 | 0x0001  # PROCESS_SET_QUOTA and PROCESS_TERMINATE
_EXTENDED_LIMITS = 9  # JobObjectExtendedLimitInformation
_END_ON_CLOSE = struct.pack("16xI124x", 0x2000)  # that structure, with KILL_ON_JOB_CLOSE alone


class Job:
    """A process and all that it starts. They end with QGIS too, even if it crashes."""

    def __init__(self, process_id: int) -> None:
        kernel: Any = ctypes.WinDLL("kernel32")  # type: ignore[attr-defined]
        kernel.CreateJobObjectW.restype = kernel.OpenProcess.restype = Handle
        job = Handle(kernel.CreateJobObjectW(None, None))
        kernel.SetInformationJobObject(job, _EXTENDED_LIMITS, _END_ON_CLOSE, len(_END_ON_CLOSE))
        process = Handle(kernel.OpenProcess(_MAY_JOIN_AND_END, False, process_id))
        kernel.AssignProcessToJobObject(job, process)
        kernel.CloseHandle(process)
        self.end = weakref.finalize(self, kernel.CloseHandle, job)

"""Install a conda-forge package in a folder of its own, with no need for conda itself.

python scripts/conda_forge.py FOLDER PACKAGE [PLATFORM]
"""

import asyncio
import sys

from rattler import Platform, VirtualPackage, install, solve


async def fetch(folder: str, package: str, platform: str | None = None) -> None:
    target = Platform(platform) if platform else Platform.current()
    records = await solve(
        ["conda-forge"],
        [package],
        platforms=[target, "noarch"],
        virtual_packages=[] if platform else VirtualPackage.detect(),
    )
    await install(records, folder, platform=target, show_progress=False)


if __name__ == "__main__":
    asyncio.run(fetch(*sys.argv[1:]))

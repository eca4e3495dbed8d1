#!/bin/sh
# Print the prefix of a QGIS for each version given, fetching from conda-forge those not installed.
set -eu

installed=$(command -v qgis_process || true)
installed_version=
if [ -n "$installed" ]; then
    installed_version=$(QT_QPA_PLATFORM=offscreen "$installed" --version 2>/dev/null | head -n 1)
fi

for version in "$@"; do
    case $installed_version in "QGIS ${version%.*}."*)
        dirname "$(dirname "$installed")"
        continue
    esac
    prefix=$PWD/.qgis/$version
    .venv/bin/python scripts/conda_forge.py "$prefix" "qgis=$version" >&2
    echo "$prefix"
done

#!/bin/sh
# Print the prefix of a QGIS for each version given, fetching from conda-forge those not installed.
set -eu

installed=$(command -v qgis_process || true)
installed_version=
if [ -n "$installed" ]; then
    installed_version=$(QT_QPA_PLATFORM=offscreen "$installed" --version 2>/dev/null | head -n 1)
fi
conda=$(command -v micromamba || command -v mamba || command -v conda || true)

for version in "$@"; do
    case $installed_version in "QGIS ${version%.*}."*)
        dirname "$(dirname "$installed")"
        continue
    esac
    prefix=$PWD/.qgis/$version
    if [ ! -x "$prefix/bin/qgis_process" ]; then
        if [ -z "$conda" ]; then
            echo "QGIS ${version%.*} is not installed. Install micromamba, mamba or conda, and" \
                "it will be fetched from conda-forge." >&2
            exit 1
        fi
        "$conda" create --yes --quiet --prefix "$prefix" --override-channels \
            --channel conda-forge "qgis=$version" >&2
    fi
    echo "$prefix"
done

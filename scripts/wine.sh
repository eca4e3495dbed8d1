#!/bin/sh
# Run a Windows Python under Wine, first building it in FOLDER if it is not there.
#
#     scripts/wine.sh FOLDER ARGUMENT...
#
# Its output must go to a terminal or a pipe, not a file.
# FOLDER/wheels gets the engine's Windows wheels, and FOLDER/tools gets pytest. Wine shows imports,
# paths, encodings, locked files and processes, but not access lists, drivers or virus scanners.
set -eu
root=$(cd "$(dirname "$0")/.." && pwd)
bin=$root/.venv/bin
mkdir -p "$1"
folder=$(cd "$1" && pwd)
shift

# NumPy needs Microsoft's own C runtime, and Wine lacks a call by which OpenMP pins threads.
runtime=ucrtbase,msvcp140,vcruntime140,vcruntime140_1,concrt140,vcomp140
export WINEDLLOVERRIDES="mscoree=;mshtml=;winedbg.exe=d;$runtime=n,b" KMP_AFFINITY=disabled
export WINEPREFIX="$folder/prefix" WINEDEBUG=-all LC_ALL=C.UTF-8
export PYTHONDONTWRITEBYTECODE= OMP_NUM_THREADS=1
export HF_HOME="Z:$folder/hub" HF_HUB_CACHE="Z:$folder/hub"
export HF_HUB_ETAG_TIMEOUT=300  # Windows refuses a timeout of years
export HF_HUB_DISABLE_SYMLINKS=1  # Wine only pretends to make them

# Root's machine has gone down under an unconfined uv.exe, so root hands Wine to nobody, among
# processes of its own that all end with the command.
confined() {
    if [ "$(id -u)" = 0 ]; then
        HOME=$folder unshare --pid --fork --kill-child --mount-proc prlimit --nproc=300 \
            setpriv --reuid=nobody --regid=nogroup --clear-groups "$@"
    else
        "$@"
    fi
}

if [ ! -f "$folder/ready" ]; then
    version=$(cat "$root/.python-version")
    "$bin/python" "$root/scripts/conda_forge.py" "$folder/python" "python=$version" win-64
    rm "$folder/python/DLLs/_wmi.pyd"  # it crashes Wine 8, and Python does without it

    # uv settles the markers, which pip would judge by this machine.
    for_windows="--quiet --python-version $version --python-platform windows"
    grep '^uv==' "$root/requirements-dev.txt" | cat - "$root/requirements.txt" |
        "$bin/uv" pip compile $for_windows --no-annotate - >"$folder/pins.txt"
    "$bin/pip" download -qq --no-deps --only-binary :all: --platform win_amd64 \
        --dest "$folder/wheels" -r "$folder/pins.txt"
    "$bin/uv" pip install $for_windows --link-mode copy --target "$folder/tools" \
        --constraints "$root/requirements-dev.txt" pytest hypothesis psutil

    # Programs in Rust need one function of a library that Wine 8 lacks. An older one does the same.
    printf 'EXPORTS\nProcessPrng=advapi32.SystemFunction036\n' >"$folder/random.def"
    x86_64-w64-mingw32-ld -shared -e 0 -o "$folder/bcryptprimitives.dll" "$folder/random.def"

    [ "$(id -u)" != 0 ] || chown -R nobody "$folder"
    confined sh -c 'wine winecfg -v win10 && wineserver --wait' 2>"$folder/winecfg.log"
    mv "$folder/bcryptprimitives.dll" "$WINEPREFIX/drive_c/windows/system32"
    touch "$folder/ready"
fi
confined sh -c 'wine "$@"' wine "$folder/python/python.exe" "$@"

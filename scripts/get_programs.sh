#!/bin/sh
# Install the Debian package of each program that is missing: get_programs.sh PROGRAM:PACKAGE...
set -eu

missing=
for wanted in "$@"; do
    command -v "${wanted%:*}" >/dev/null || missing="$missing ${wanted#*:}"
done
[ -n "$missing" ] || exit 0

if ! command -v apt-get >/dev/null; then
    echo "Install your system's version of these Debian packages first:$missing" >&2
    exit 1
fi
echo "Installing$missing" >&2
as_root=
[ "$(id -u)" = 0 ] || as_root=sudo
$as_root apt-get update -qq
$as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get install --yes -qq --no-install-recommends --reinstall $missing >/dev/null

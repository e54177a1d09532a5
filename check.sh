#!/usr/bin/env bash
# Installs what the tests need, then runs the linters and the tests. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")"

has() { command -v "$1" >/dev/null; }
jemalloc() { compgen -G '/usr/lib/*/libjemalloc.so.2' | head -n 1; }

# Prints the Debian packages that this machine lacks.
missing_packages() {
  has bwrap || echo bubblewrap
  [ -n "$(jemalloc)" ] || echo libjemalloc2
  # Ubuntu has Chromium only as a snap.
  has chromedriver || grep -qs '^ID=ubuntu' /etc/os-release || echo chromium chromium-driver
  [ ! -x .venv/bin/pip ] || return 0
  has cc || echo build-essential
  python3 -c 'import ensurepip' 2>/dev/null || echo python3-venv
  python3 -c 'import os, sysconfig; os.stat(sysconfig.get_path("include") + "/Python.h")' \
    2>/dev/null || echo python3-dev
}

missing=$(missing_packages)
if [ -n "$missing" ] && [ "$(id -u)" = 0 ] && has apt-get; then
  apt-get update -qq || true
  while read -ra packages; do
    echo "Installing ${packages[*]}."
    DEBIAN_FRONTEND=noninteractive \
      apt-get install -y -qq --no-install-recommends "${packages[@]}" </dev/null || true
  done <<<"$missing"
  missing=$(missing_packages)
fi
[ -z "$missing" ] || echo "Not installed: ${missing//$'\n'/ }. Tests that need a missing tool will skip."

[ -x .venv/bin/pip ] || python3 -m venv .venv
. .venv/bin/activate
pip install --quiet --no-compile --editable '.[test]'

ruff check .
ruff format --check .
mypy
lint-imports
# Most of the tests' time is XLA's compiling, which is a sixth faster with this allocator.
# Each core has a worker, so further threads would only spin.
OMP_NUM_THREADS=1 LD_PRELOAD=$(jemalloc) pytest --numprocesses=auto --maxprocesses=8 --dist=loadgroup "$@"

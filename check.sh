#!/usr/bin/env bash
# Sets up .venv, then runs the linters and the tests. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")"

[ -d .venv ] || python3 -m venv .venv
. .venv/bin/activate
pip install --quiet --no-compile --editable '.[test]'

ruff check .
ruff format --check .
mypy
lint-imports
pytest --numprocesses=auto --maxprocesses=8 --dist=loadgroup "$@"

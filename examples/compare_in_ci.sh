#!/bin/sh
# Usage: compare_in_ci.sh BASE NEW, two folders that each hold a model.pte and its model.etrecord.
set -eu
for round in $(seq "${ROUNDS:-5}"); do
    etscope run "$1" --runtime executorch --runs 30 -o "captures/base/$round" >/dev/null
    etscope run "$2" --runtime executorch --runs 30 -o "captures/new/$round" >/dev/null
done
etscope diff captures/base captures/new --format markdown -o etscope.md

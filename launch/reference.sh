#!/usr/bin/env bash
# The reference study of docs/results.md, on the built-in data.
# Arguments are passed to the grid, as in: launch/reference.sh --gin_param="SEEDS = [0, 1, 2, 3, 4]"
# Running it again resumes, and skips finished work.
set -euo pipefail

offline-rep grid reference --output_dir=runs/reference "$@"
offline-rep report runs/reference

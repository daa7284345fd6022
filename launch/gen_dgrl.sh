#!/usr/bin/env bash
# The gen_dgrl protocol on its published datasets, which are downloaded on first use.
# Arguments are passed to the grid, as in: launch/gen_dgrl.sh --slurm --gin_param="slurm.gpus = 1"
# Running it again resumes, and skips finished work.
set -euo pipefail

offline-rep grid gen_dgrl_protocol --output_dir=runs/gen_dgrl "$@"
offline-rep report runs/gen_dgrl

#!/usr/bin/env bash
# The GSF protocol end to end: behaviour policies, 5M transitions per game, grid and report.
# Arguments are passed to both grids, as in: launch/gsf.sh --slurm --gin_param="slurm.gpus = 1"
# Running it again resumes, and skips finished work.
set -euo pipefail

offline-rep grid gsf_behavior --output_dir=runs/gsf_behavior "$@"

for run in runs/gsf_behavior/runs/env=procgen_*; do
    name=${run##*procgen_}
    game=${name%-*}
    if [[ ! -e data/gsf/$game.trace ]]; then
        offline-rep collect --env="procgen/$game" --policy="$run" --num_steps=5000000 \
            --output="data/gsf/$game.trace"
    fi
done

offline-rep grid gsf_protocol --output_dir=runs/gsf "$@"
offline-rep report runs/gsf

#!/bin/bash
# Written by run from config.toml. `run resume` submits it again, and so can you.
{{directives}}

_run_dir={{dir}}
# If the run was deleted while this job waited, the folder may be another run's by now.
grep -qsF {{id}} "$_run_dir/job.sbatch" || exit
{{setup}}exec "$_run_dir/bin/run" supervise "$_run_dir" --run-id={{id}} -- \
  srun {{srun}} \
  "$_run_dir/bin/run" worker "$_run_dir"

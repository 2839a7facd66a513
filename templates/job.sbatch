#!/bin/bash
# Written by run from config.toml. `run resume` submits it again, and so can you.
{{directives}}

run_dir={{dir}}
{{setup}}exec "$run_dir/bin/run" supervise "$run_dir" -- \
  srun {{srun}} \
  "$run_dir/bin/run" worker "$run_dir"

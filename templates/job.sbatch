#!/bin/bash
# Written by run from config.toml. `run resume` submits it again, and so can you.
{{directives}}

_run_dir={{dir}}
{{setup}}exec "$_run_dir/bin/run" supervise "$_run_dir" -- \
  srun {{srun}} \
  "$_run_dir/bin/run" worker "$_run_dir"

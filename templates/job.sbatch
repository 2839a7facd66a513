#!/bin/bash
# Written by run from config.toml. `run resume` submits it again, and so can you.
{{directives}}

dir={{dir}}
exec "$dir/bin/run" supervise "$dir" -- \
  srun {{srun}} \
  "$dir/bin/run" worker "$dir"

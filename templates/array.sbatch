#!/bin/bash
# Written by run for a sweep. Each task runs the script of its point.
{{directives}}

# If the sweep was deleted while this task waited, the script may be another run's by now.
run_point() { grep -qsF "$1" "$2" && cd "$3" && exec bash "$2"; }

case $SLURM_ARRAY_TASK_ID in
{{cases}}
esac

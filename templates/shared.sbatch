#!/bin/bash
# Written by run for a sweep. Each task is a job that several points share, and runs the script of each.
{{directives}}

case ${SLURM_ARRAY_TASK_ID:-{{first_task}}} in
{{cases}}
esac
exec {{run}} supervise {{dir}} --points="$points" --side-by-side={{side_by_side}}

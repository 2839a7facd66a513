#!/bin/bash
# Written by run for a sweep. Each task runs the script of its point.
{{directives}}

case $SLURM_ARRAY_TASK_ID in
{{cases}}
esac

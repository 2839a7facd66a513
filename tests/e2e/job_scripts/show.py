"""Stands in for a training program: prints where it runs and what it was given."""

import json
import os
import sys

env = os.environ
given = {
    "rank": int(env.get("RANK", env.get("SLURM_PROCID", 0))),
    "world": int(env.get("WORLD_SIZE", env.get("SLURM_STEP_NUM_TASKS", 1))),
    "node": int(env["SLURM_NODEID"]),
    "job_cpus": env["SLURM_JOB_CPUS_PER_NODE"],
    "gpus": len(env["CUDA_VISIBLE_DEVICES"].split(",")) if "CUDA_VISIBLE_DEVICES" in env else 0,
    "args": sys.argv[1:],
    # A script may name more variables to compare.
    "variables": {name: env.get(name) for name in env.get("SHOW", "").split()},
    "folder": os.path.basename(os.getcwd()),
}
sys.stdout.write(f"SHOW {json.dumps(given)}\n")

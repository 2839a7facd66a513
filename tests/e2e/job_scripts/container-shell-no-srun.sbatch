#!/bin/bash
# Right: converted to 2 ranks of python show.py inside the container, as it is without `bash -c`.
#SBATCH --nodes=1
#SBATCH --gres=gpu:2
apptainer exec --nv box.sif bash -c "source ./start.sh && torchrun --standalone --nproc_per_node=2 show.py"

#!/bin/bash
# Right: torchrun stays, since only the job knows what $more holds, and it starts the same 2 ranks.
#SBATCH --nodes=1
#SBATCH --cpus-per-task=2
export SHOW=OMP_NUM_THREADS
more=$(echo --nproc_per_node=2)
srun torchrun --standalone $more show.py

#!/bin/bash
# Right: each rank gets what the job script's shell had, though little of it is exported.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --cpus-per-task=2
export SHOW="OMP_NUM_THREADS NCCL_DEBUG"
export OMP_NUM_THREADS=$((SLURM_CPUS_PER_TASK + 1))
export NCCL_DEBUG=INFO
[ -d missing ] || NCCL_DEBUG=WARN
echo 'rate=0.25' >site.sh
source site.sh
options=(--name "two  words")
for size in 1 2; do options+=(--size "$size"); done
mkdir -p work && cd work
rm -f calls
srun python ../show.py "${options[@]}" --rate $rate --first $SLURM_PROCID \
  --calls "$(echo >>calls; wc -l <calls)" '{run_id}' '$HOME; `id`'

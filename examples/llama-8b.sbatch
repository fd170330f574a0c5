#!/bin/bash
# Submit from the top of the checkout, with lockstep on the PATH. Near the time limit the job stops with a
# checkpoint, and submitting it again carries on. `lockstep sbatch` prints a script that does that by itself.
#SBATCH --job-name=llama-8b
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=4
#SBATCH --time=24:00:00
#SBATCH --signal=USR1@300
#SBATCH --open-mode=append

srun --mpi=pmix --kill-on-bad-exit=1 --cpu-bind=none --cpus-per-task="$SLURM_CPUS_PER_TASK" \
  lockstep train examples/llama-8b.yaml "$@"

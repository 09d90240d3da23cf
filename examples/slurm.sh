#!/bin/sh
# A study on a Slurm cluster, with one step a rank at a time:
#
#     sbatch examples/slurm.sh run examples/paper.yaml -o out
#
# Or one model, with each batch split over the ranks:
#
#     sbatch examples/slurm.sh train coco.npy --tasks tasks.npz --recipe paper --resume -o model.safetensors
#
# Submit the same line again, with any number of ranks, to go on after the time limit or a failure.
# For one GPU a rank, add --gpus-per-task=1 to sbatch and --device cuda at the end.

#SBATCH --job-name=kindred
#SBATCH --ntasks=8
#SBATCH --cpus-per-task=8
#SBATCH --mem-per-cpu=1G
#SBATCH --time=12:00:00
#SBATCH --signal=TERM@120

# The signal makes Kindred write its checkpoints and stop, two minutes before the limit.
exec srun --mpi=pmix --kill-on-bad-exit --cpus-per-task="$SLURM_CPUS_PER_TASK" kindred "$@"

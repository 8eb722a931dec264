#!/bin/bash
# A paper's table on four machines, one run per GPU. Submit it from a folder that they all share.
# Anyone who can reach Ray's ports can run code as you, so use a trusted network.
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=64
#SBATCH --requeue
set -euo pipefail

export CAFEBOOST_CACHE="$PWD/cache" RAY_USAGE_STATS_ENABLED=0
first=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
node=(--num-cpus "$SLURM_CPUS_PER_TASK" --num-gpus 4 --block)

srun --nodes 1 --ntasks 1 --nodelist "$first" ray start --head --port 6379 --include-dashboard false "${node[@]}" &
srun --nodes 3 --ntasks 3 --exclude "$first" ray start --address "$first:6379" "${node[@]}" &
sleep 30

cafeboost reproduce cafeboost-1 --preset paper --data "imagenet-sub=$IMAGENET" --data "imagenet-full=$IMAGENET" \
  --ray-address "$first:6379" --gpus-per-run 1 --results results

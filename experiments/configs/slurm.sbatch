#!/usr/bin/env bash
# sbatch experiments/configs/slurm.sbatch --config experiments/configs/speech.yaml --data.path DIR --trainer.default_root_dir OUT
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gres=gpu:4
#SBATCH --cpus-per-task=8
#SBATCH --time=04:00:00
set -euo pipefail
export OMP_NUM_THREADS="$SLURM_CPUS_PER_TASK"
srun filterbank fit "$@" --config experiments/configs/multi_gpu.yaml \
  --trainer.num_nodes "$SLURM_JOB_NUM_NODES" --trainer.devices "$SLURM_NTASKS_PER_NODE"

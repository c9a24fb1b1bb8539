#!/bin/bash
# Checks every node of an allocation. Submit it from the job's own environment, with envdoctor installed into that
# from a checkout:
#   pip install PATH/TO/ENVDOCTOR/CHECKOUT && sbatch cluster.sbatch
#SBATCH --job-name=envdoctor
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=16
#SBATCH --time=00:20:00

# Each node imports torch in eight processes at once. Some releases of Slurm do not hand the count on to srun.
export SRUN_CPUS_PER_TASK=$SLURM_CPUS_PER_TASK
first=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)

# A node that never joins blocks torchrun itself, so this step has a limit of its own.
srun --time=10 torchrun --nnodes "$SLURM_NNODES" --nproc-per-node 8 \
    --rdzv-backend c10d --rdzv-endpoint "$first:29400" --rdzv-id "$SLURM_JOB_ID" \
    -m envdoctor cluster --require distributed --format json -o "cluster-$SLURM_JOB_ID.json"
status=$?
[ -s "cluster-$SLURM_JOB_ID.json" ] && exit "$status"

# No report came, so each node leaves its own on the shared file system.
srun --time=6 --kill-on-bad-exit=0 --wait=0 \
    envdoctor check --format json -o "reports-$SLURM_JOB_ID/{host}.json" > /dev/null
envdoctor diff "reports-$SLURM_JOB_ID" --expect "$SLURM_NNODES" --require distributed
exit 1

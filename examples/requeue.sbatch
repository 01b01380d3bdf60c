#!/bin/bash
# usage: sbatch requeue.sbatch FILE PROGRAM [ARGUMENT]...
# Runs a program that works on FILE and can resume from it, until it succeeds.
#SBATCH --nodes=4
#SBATCH --time=12:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=TERM@120
set -u
file=$1
shift
export MPIPMEM_FAILSAFE=all

# Brings the file up to every write that returned or, if that data is on other nodes, back to its
# newest version.
recover() {
    srun --ntasks-per-node=1 mpipmem recover "$file" ||
        srun --ntasks-per-node=1 mpipmem restore "$file"
}

recover || exit 1
srun mpipmem run -- "$@" && exit 0

# These nodes hold the unsynced data, and the next run may get others.
recover
[ "${SLURM_RESTART_COUNT:-0}" -lt 10 ] && scontrol requeue "$SLURM_JOB_ID"
exit 1

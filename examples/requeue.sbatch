#!/bin/bash
# usage: sbatch requeue.sbatch FILE PROGRAM [ARGUMENT]...
# Runs a program that can resume, from any number of files and states, until it exits with 0.
# FILE, which may be a directory, is recovered before the program starts; the rest as it is opened.
#SBATCH --nodes=4
#SBATCH --time=12:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=TERM@120
set -u
file=${1:?usage: sbatch requeue.sbatch FILE PROGRAM [ARGUMENT]...}
shift

# A file is always as of a sync or a close. If that is on other nodes, it goes back to a version.
[ "${SLURM_JOB_NUM_NODES:-}" = 1 ] && levels=checkpoint || levels=all
export MPIPMEM_FAILSAFE=${MPIPMEM_FAILSAFE:-$levels}
export MPIPMEM_COMMIT=${MPIPMEM_COMMIT:-sync} MPIPMEM_RECOVER=${MPIPMEM_RECOVER:-version}

# A recovery that goes back exits with 1. The second then tells whether the file is fit for use.
recover() { srun mpipmem recover -- "$file"; }
{ recover || recover; } && srun --kill-on-bad-exit mpipmem run -- "$@" && exit 0

# The next run may get other nodes, so save what these hold. Other jobs' files must not go back.
MPIPMEM_RECOVER=strict srun mpipmem recover --all
[ "${SLURM_RESTART_COUNT:-0}" -lt 10 ] && scontrol requeue "$SLURM_JOB_ID"
exit 1

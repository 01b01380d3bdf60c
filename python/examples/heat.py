"""Heat spreading over a plate. The job can be killed, and resumes on any number of ranks.

    mpiexec -n 2 python3 heat.py 200 --kill-at 130    # dies by SIGKILL
    mpiexec -n 3 python3 heat.py 200
    python3 -c 'import mpipmem; print(mpipmem.load("heat.versions")["u"].sum())'

The second run prints "steps 125 to 200", and the heat that one run of 200 steps leaves.
"""

import argparse
import os
import signal

import mpipmem  # before mpi4py.MPI
import numpy
from mpi4py import MPI

parser = argparse.ArgumentParser()
parser.add_argument("steps", type=int)
parser.add_argument("--side", type=int, default=256, help="cells along each edge")
parser.add_argument("--every", type=int, default=25, help="steps between commits")
parser.add_argument("--kill-at", type=int, help="the step at which the last rank is killed")
options = parser.parse_args()

comm, side = MPI.COMM_WORLD, options.side
first, end = side * comm.rank // comm.size, side * (comm.rank + 1) // comm.size
above = comm.rank - 1 if first > 0 else MPI.PROC_NULL
below = comm.rank + 1 if end < side else MPI.PROC_NULL
if side < comm.size:
    parser.error("each rank needs a row")

with mpipmem.State("heat", comm, failsafe="checkpoint") as state:
    # Each key has a global shape, so another number of ranks can divide it anew.
    step = state.array("step", (), numpy.int64, global_shape=())
    u = state.array("u", (end - first, side), global_shape=(side, side), start=(first, 0), ghosts=1)
    inside = u[1:-1, 1:-1]
    resumed = int(step)
    if first == 0:
        u[0] = 1  # the top edge is hot, and the others are cold

    while step < options.steps:
        comm.Sendrecv(u[1], above, recvbuf=u[-1], source=below)
        comm.Sendrecv(u[-2], below, recvbuf=u[0], source=above)
        inside[...] = (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]) / 4
        step += 1
        if step == options.kill_at and end == side:
            os.kill(os.getpid(), signal.SIGKILL)
        if step % options.every == 0 or step == options.steps:
            state.commit()

heat = comm.reduce(inside.sum())
if comm.rank == 0:
    print(f"steps {resumed} to {step}: heat {heat:.6f}")

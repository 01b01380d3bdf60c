"""An ordinary mpi4py program. Usage: mpi4py_app.py FILE"""

import sys
from array import array

from mpi4py import MPI

COUNT = 100_000

world = MPI.COMM_WORLD
me, ranks = world.rank, world.size
file = MPI.File.Open(world, sys.argv[1], MPI.MODE_CREATE | MPI.MODE_RDWR)
file.Write_ordered(f"rank {me:2}\n".encode())
header = 8 * ranks
assert file.Get_position_shared() == header

column = MPI.DOUBLE.Create_resized(0, 8 * ranks).Commit()
file.Set_view(header + 8 * me, MPI.DOUBLE, column)
mine = array("d", range(me, COUNT * ranks, ranks))
file.Write_all(mine)
file.Sync()
world.Barrier()
file.Sync()

file.Set_view(header, MPI.DOUBLE)
everything = array("d", bytes(8 * (COUNT * ranks + 1)))
status = MPI.Status()
file.Read_at(0, everything, status)
assert status.Get_count(MPI.DOUBLE) == COUNT * ranks
assert everything[:-1] == array("d", range(COUNT * ranks))
world.Barrier()
file.Iwrite_at(me, array("d", [-1.0 - me])).Wait()
file.Close()
column.Free()

"""No MPI_File call may reach the real file behind the cache's back."""

import re
import subprocess

from harness import BUILD, configured

# These touch neither a file's data nor its view, and the handle is a real one.
SAFE_TO_PASS_ON = {
    "MPI_File_c2f",
    "MPI_File_f2c",
    "MPI_File_fromint",
    "MPI_File_toint",
    "MPI_File_call_errhandler",
    "MPI_File_create_errhandler",
    "MPIX_File_create_errhandler_x",
    "MPI_File_get_errhandler",
    "MPI_File_set_errhandler",
    "MPI_File_get_group",
}


def declared_file_calls():
    command = [configured("MPICC"), "-E", "-P", "-x", "c", "-"]
    header = subprocess.check_output(command, input="#include <mpi.h>", text=True)
    names = re.findall(r"(typedef[^;]*)|\b(MPIX?_File_\w+)\s*\(", header)
    return {name for _, name in names if name}


def test_nothing_else_leaves_the_library():
    command = ["nm", "--dynamic", "--defined-only", BUILD / ".libs/libmpipmem.so"]
    names = re.findall(r" [^A ] (\w+)", subprocess.check_output(command, text=True))
    others = {name for name in names if not re.match(r"P?MPIX?_|mpipmem_|__", name)}
    assert others == {"remove", "rename", "renameat", "renameat2", "unlink", "unlinkat"}


def test_every_file_call_is_handled_or_safe():
    command = ["nm", "--dynamic", "--defined-only", BUILD / ".libs/libmpipmem.so"]
    exported = set(re.findall(r" [TW] (\w+)", subprocess.check_output(command, text=True)))
    calls = declared_file_calls()
    assert {"MPI_File_open", "MPI_File_iwrite_at_all", "MPI_File_get_group"} <= calls
    assert calls - SAFE_TO_PASS_ON - exported == set()
    assert {f"P{name}" for name in calls - SAFE_TO_PASS_ON} - exported == set()

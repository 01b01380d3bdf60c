from typing import List

from spack.package import depends_on, variant, version
from spack_repo.builtin.build_systems.autotools import AutotoolsPackage


class Mpipmem(AutotoolsPackage):  # type: ignore[misc]
    """MPI middleware that puts persistent memory under MPI-IO, RMA windows and application state"""

    # There is no address to fetch from: use `spack dev-build` in the source tree.
    has_code = False

    version("1.0.0")

    variant("fortran", default=True, description="Build the Fortran module")
    variant("ipv", default=False, description="Build mpipmem-ipv, on LLVM 14")

    depends_on("c", type="build")
    depends_on("cxx", type="build", when="+ipv")
    depends_on("fortran", type="build", when="+fortran")
    for tool in ("autoconf", "automake", "libtool", "m4", "pkgconfig", "python@3.6:"):
        depends_on(tool, type="build")
    for library in ("mpi@3:", "pmdk", "xxhash@0.8:", "zlib-api", "isa-l"):
        depends_on(library)
    depends_on("llvm@14+clang", when="+ipv")

    def configure_args(self) -> List[str]:
        mpicc = self.spec["mpi"].mpicc
        llvm = "--with-llvm" if self.spec.satisfies("+ipv") else "--without-llvm"
        return [f"MPICC={mpicc}", f"CC={mpicc}", llvm, *self.enable_or_disable("fortran")]

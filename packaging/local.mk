# The tests take minutes and have run in the tree already, so distcheck runs those that show the
# tarball to be whole.
AM_DISTCHECK_CONFIGURE_FLAGS = --without-llvm --disable-fortran --disable-dependency-tracking \
	MPICC='$(MPICC)' MPIEXEC='$(MPIEXEC)' CFLAGS=-O0 TEST_PATTERN=^project.install

installcheck-local:
	MPICC='$(MPICC)' MPIEXEC='$(MPIEXEC)' $(srcdir)/scripts/demo '$(prefix)'

dist-hook:
	find $(distdir) -name __pycache__ -prune -exec rm -rf {} +

distcheck-hook:
	! find $(distdir) -name '*.o' -o -name '*.lo' -o -name .dirstamp | grep .

pkgconfigdir = $(libdir)/pkgconfig
pkgconfig_DATA = mpipmem.pc
cmakedir = $(libdir)/cmake/mpipmem
cmake_DATA = mpipmem-config.cmake mpipmem-config-version.cmake
CLEANFILES += $(pkgconfig_DATA) $(cmake_DATA)

# Filled in by make rather than configure, so that the paths are fully expanded.
$(pkgconfig_DATA) $(cmake_DATA): %: $(srcdir)/packaging/%.in Makefile
	$(AM_V_GEN)sed -e 's|[@]prefix@|$(prefix)|g' -e 's|[@]libdir@|$(libdir)|g' \
	    -e 's|[@]includedir@|$(includedir)|g' -e 's|[@]VERSION@|$(VERSION)|g' \
	    -e 's|[@]PRIVATE_LIBS@|$(libinternal_la_LIBADD) $(LIBS)|g' $< >$@

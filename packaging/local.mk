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

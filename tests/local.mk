check_PROGRAMS += tests/unit/test_hints tests/unit/test_stores tests/unit/test_store \
	tests/core/calls tests/core/power tests/core/vectors tests/core/files
tests_unit_test_hints_LDADD = $(UNIT_LDADD)
tests_unit_test_stores_LDADD = $(UNIT_LDADD)
tests_unit_test_store_LDADD = $(UNIT_LDADD)
tests_core_calls_LDADD = libinternal.la
tests_core_files_LDADD = libinternal.la
tests_core_power_LDADD = libinternal.la

# Preloaded into every test, so that more ranks than cores stay fast.
check_LTLIBRARIES += tests/libyield.la
tests_libyield_la_SOURCES = tests/yield.c
tests_libyield_la_LDFLAGS = -module -avoid-version -shared -rpath /nowhere -Wl,--as-needed

# Preloaded under MPIPMEM_TEST_POWER_LOSS, so that a cut reaches the real files too.
check_LTLIBRARIES += tests/libdisk.la
tests_libdisk_la_SOURCES = tests/disk.c
tests_libdisk_la_LDFLAGS = $(tests_libyield_la_LDFLAGS)

check_PROGRAMS += tests/neighbours/guest
tests_neighbours_guest_LDADD =

check_LTLIBRARIES += tests/project/libhaste.la
tests_project_libhaste_la_SOURCES = tests/project/haste.c
tests_project_libhaste_la_LDFLAGS = $(tests_libyield_la_LDFLAGS)

# For the soak, which runs it unchanged under `mpipmem run`.
if HDF5
check_PROGRAMS += tests/mpiio/hdf5_rows
tests_mpiio_hdf5_rows_LDADD = $(HDF5_LIBS)
endif

# `make check TESTS=regex` runs some of the tests.
check-local:
	@test -z "$(UNTESTABLE)" || { echo "The tests need these packages: $(UNTESTABLE)"; exit 1; }
	$(CTEST) --output-on-failure --no-tests=error -j "$$(nproc)" -R '$(or $(TESTS),$(TEST_PATTERN),.)'

# `make soak SOAK_FLAGS=--help` lists its options.
.PHONY: soak lint-flags
soak:
	$(MAKE) $(AM_MAKEFLAGS) check CTEST=true
	PYTHONPATH=$(abs_srcdir)/tests MPIPMEM_TEST_BUILD=$(abs_builddir) $(PYTHON) -B -m soak $(SOAK_FLAGS)

clean-local:
	rm -rf Testing

# What clang-tidy needs to parse any file of the project. Fragments add to LINT_FLAGS.
LINT_FLAGS = -D_GNU_SOURCE -DHAVE_CONFIG_H -I$(abs_builddir) -I$(abs_builddir)/src \
	-I$(abs_srcdir)/include -I$(abs_srcdir)/src $(XXHASH_CFLAGS) -DMPIPMEM_LIBDIR="lib" \
	$(patsubst -I%,-isystem%,$(filter -I%,$(shell $(MPICC) -show)))
lint-flags:
	@printf '%s\n' '$(LINT_FLAGS)'

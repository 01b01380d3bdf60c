bin_PROGRAMS += mpipmem
mpipmem_SOURCES = src/tools/main.c src/tools/tool.h src/tools/files.c src/tools/versions.c \
	src/tools/export.c src/tools/set_series.c src/tools/set_series.h src/tools/set_versions.c \
	src/tools/rotation.c src/tools/table.c \
	src/tools/pools.c src/tools/run.c src/tools/sets.c src/tools/stores.c src/tools/survive.c
mpipmem_SOURCES += src/tools/launch.c src/tools/launch.h src/tools/find.c src/tools/find.h \
	src/tools/info.c src/tools/ls.c src/tools/ls.h src/tools/progress.c src/tools/progress.h \
	src/tools/recover.c src/tools/walk.c src/tools/walk.h src/tools/fate.c src/tools/orphans.c
dist_pkgdata_DATA = examples/requeue.sbatch
mpipmem_CPPFLAGS = $(AM_CPPFLAGS) -DMPIPMEM_LIBDIR='"$(libdir)"'
dist_man_MANS += man/mpipmem.1
mpipmem_LDFLAGS =
mpipmem_LDADD = libinternal.la

libinternal_la_SOURCES += \
	src/snapshot/catalog.c \
	src/snapshot/changes.c \
	src/snapshot/directory.c src/snapshot/directory.h \
	src/snapshot/extents.c \
	src/snapshot/internal.h \
	src/snapshot/manifest.c \
	src/snapshot/rename.c \
	src/snapshot/restore.c \
	src/snapshot/save.c \
	src/snapshot/set/copier.c src/snapshot/set/copier.h \
	src/snapshot/set/inventory.c src/snapshot/set/inventory.h \
	src/snapshot/set/job.c src/snapshot/set/job.h \
	src/snapshot/set/owner.c src/snapshot/set/owner.h \
	src/snapshot/set/request.h \
	src/snapshot/set/restart.c src/snapshot/set/restart.h \
	src/snapshot/set/rounds.c src/snapshot/set/rounds.h \
	src/snapshot/set/segment.c src/snapshot/set/segment.h \
	src/snapshot/set/series.c src/snapshot/set/series.h \
	src/snapshot/set/set.c src/snapshot/set/set.h \
	src/snapshot/snapshot.c src/snapshot/snapshot.h

check_PROGRAMS += tests/unit/test_snapshot tests/unit/test_snapshot_cuts tests/versions/writer
tests_unit_test_snapshot_LDADD = $(UNIT_LDADD)
tests_unit_test_snapshot_cuts_LDADD = $(UNIT_LDADD)

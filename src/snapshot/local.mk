libinternal_la_SOURCES += \
	src/snapshot/catalog.c \
	src/snapshot/changes.c \
	src/snapshot/extents.c \
	src/snapshot/internal.h \
	src/snapshot/manifest.c \
	src/snapshot/restore.c \
	src/snapshot/save.c \
	src/snapshot/snapshot.c src/snapshot/snapshot.h

check_PROGRAMS += tests/unit/test_snapshot tests/unit/test_snapshot_cuts tests/versions/writer
tests_unit_test_snapshot_LDADD = $(UNIT_LDADD)
tests_unit_test_snapshot_cuts_LDADD = $(UNIT_LDADD)

libinternal_la_SOURCES += \
	src/store/bits.h src/store/tracker.c src/store/tracker.h src/store/tracker_memory.c \
	src/store/tracker_mprotect.c src/store/tracker_uffd.c src/store/tracker_watch.h

check_PROGRAMS += tests/unit/test_tracker
tests_unit_test_tracker_LDADD = $(UNIT_LDADD)

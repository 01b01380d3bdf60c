libinternal_la_SOURCES += \
	src/store/media/bits.h \
	src/store/media/file.c \
	src/store/media/foreign.c src/store/media/foreign.h \
	src/store/media/huge_pages.c src/store/media/huge_pages.h \
	src/store/media/lock.c src/store/media/lock.h \
	src/store/media/map.c src/store/media/map.h \
	src/store/media/medium.c src/store/media/medium.h \
	src/store/media/nt_store.h \
	src/store/media/power_loss.c src/store/media/power_loss.h \
	src/store/media/power_loss_cache.c src/store/media/power_loss_cache.h \
	src/store/media/record.c src/store/media/record.h \
	src/store/media/store.c src/store/media/store.h
libinternal_la_SOURCES += \
	src/store/set/commit.c \
	src/store/set/contents.c src/store/set/contents.h \
	src/store/set/dir.c src/store/set/dir.h \
	src/store/set/discover.c \
	src/store/set/index.c src/store/set/index.h \
	src/store/set/internal.h \
	src/store/set/object.c \
	src/store/set/open.c \
	src/store/set/pages.c src/store/set/pages.h \
	src/store/set/partner.c \
	src/store/set/set.h \
	src/store/set/shard.c src/store/set/shard.h \
	src/store/set/shard_check.c \
	src/store/set/shard_files.c src/store/set/shard_files.h \
	src/store/set/slots.c \
	src/store/set/stable_copy.c src/store/set/stable_copy.h \
	src/store/set/tally.c \
	src/store/set/topology.c \
	src/store/set/write.c
libinternal_la_SOURCES += \
	src/store/set/parity/cover.c \
	src/store/set/parity/encode.c \
	src/store/set/parity/exchange.c src/store/set/parity/exchange.h \
	src/store/set/parity/extract.c src/store/set/parity/extract.h \
	src/store/set/parity/galois.c src/store/set/parity/galois.h \
	src/store/set/parity/groups.c src/store/set/parity/groups.h \
	src/store/set/parity/header.c src/store/set/parity/header.h \
	src/store/set/parity/layers.c src/store/set/parity/layers.h \
	src/store/set/parity/parity.h \
	src/store/set/parity/rebuild.c \
	src/store/set/parity/spans.c src/store/set/parity/spans.h \
	src/store/set/parity/survey.c src/store/set/parity/survey.h
libinternal_la_SOURCES += \
	src/store/track/memory.c \
	src/store/track/mprotect.c \
	src/store/track/tracker.c src/store/track/tracker.h \
	src/store/track/uffd.c \
	src/store/track/watch.h

check_PROGRAMS += tests/unit/test_set
tests_unit_test_set_LDADD = $(UNIT_LDADD)
check_PROGRAMS += tests/unit/test_tracker
tests_unit_test_tracker_LDADD = $(UNIT_LDADD)

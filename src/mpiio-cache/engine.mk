# The cache itself: its parts, journals and recovery.
libinternal_la_SOURCES += src/mpiio-cache/background.c src/mpiio-cache/background.h \
	src/mpiio-cache/buffer.c src/mpiio-cache/buffer.h src/mpiio-cache/cache.c \
	src/mpiio-cache/cache.h src/mpiio-cache/create.c src/mpiio-cache/dirty.c \
	src/mpiio-cache/dirty.h src/mpiio-cache/fetch.c src/mpiio-cache/fetch.h \
	src/mpiio-cache/format.h src/mpiio-cache/handle.h src/mpiio-cache/held.c \
	src/mpiio-cache/held.h src/mpiio-cache/journal.c src/mpiio-cache/journal.h \
	src/mpiio-cache/ledger.c src/mpiio-cache/ledger.h src/mpiio-cache/marker.c \
	src/mpiio-cache/marker.h src/mpiio-cache/meet.c src/mpiio-cache/open.c \
	src/mpiio-cache/orders.c src/mpiio-cache/part.c src/mpiio-cache/part.h \
	src/mpiio-cache/piece.c src/mpiio-cache/piece.h src/mpiio-cache/prepare.c \
	src/mpiio-cache/read.c src/mpiio-cache/recover.c src/mpiio-cache/recover.h \
	src/mpiio-cache/runs.h src/mpiio-cache/scene.c src/mpiio-cache/scene.h \
	src/mpiio-cache/service.c src/mpiio-cache/service.h src/mpiio-cache/shutdown.c \
	src/mpiio-cache/shutdown.h src/mpiio-cache/slots.c src/mpiio-cache/slots.h \
	src/mpiio-cache/survey.c src/mpiio-cache/survey.h src/mpiio-cache/transfer.c \
	src/mpiio-cache/usage.c src/mpiio-cache/usage.h src/mpiio-cache/verdict.c \
	src/mpiio-cache/visit.c src/mpiio-cache/visit.h src/mpiio-cache/witness.c \
	src/mpiio-cache/wreck.c src/mpiio-cache/write.c src/mpiio-cache/writeback.c

check_PROGRAMS += tests/cache/scribe tests/cache/script examples/records
check_LTLIBRARIES += tests/cache/libcoarse.la tests/cache/liblosing.la
tests_cache_libcoarse_la_SOURCES = tests/cache/coarse.c
tests_cache_libcoarse_la_LDFLAGS = $(tests_libyield_la_LDFLAGS)
tests_cache_liblosing_la_SOURCES = tests/cache/losing.c
tests_cache_liblosing_la_LDFLAGS = $(tests_libyield_la_LDFLAGS)

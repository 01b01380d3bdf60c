libinternal_la_SOURCES += src/store/set.h src/store/set_internal.h \
	src/store/foreign.c src/store/foreign.h \
	src/store/set_commit.c src/store/set_copy.c \
	src/store/set_home.c src/store/set_home.h \
	src/store/set_index.c src/store/set_index.h \
	src/store/set_object.c src/store/set_open.c \
	src/store/set_pages.c src/store/set_pages.h \
	src/store/set_part.c src/store/set_part.h \
	src/store/set_snapshot.c src/store/set_snapshot.h \
	src/store/set_site.c src/store/set_survey.c src/store/set_write.c

check_PROGRAMS += tests/unit/test_set
tests_unit_test_set_LDADD = $(UNIT_LDADD)

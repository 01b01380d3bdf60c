libinternal_la_SOURCES += \
	src/backend/driver.h \
	src/backend/orangefs.c \
	src/backend/path.c \
	src/backend/posix.c \
	src/backend/vfs.c src/backend/vfs.h
libinternal_la_LIBADD += $(ORANGEFS_LIBS)
AM_CPPFLAGS += $(ORANGEFS_CPPFLAGS)
LINT_FLAGS += $(ORANGEFS_CPPFLAGS)

check_PROGRAMS += tests/unit/test_backend
tests_unit_test_backend_LDADD = $(UNIT_LDADD)

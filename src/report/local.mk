libinternal_la_SOURCES += \
	src/report/advice.c \
	src/report/json.c \
	src/report/report.c src/report/report.h \
	src/report/summary.c src/report/summary.h \
	src/report/tally.c src/report/tally.h \
	src/report/text.c

check_PROGRAMS += tests/unit/test_advice
tests_unit_test_advice_LDADD = $(UNIT_LDADD)

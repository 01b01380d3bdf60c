libinternal_la_SOURCES += \
	src/core/collective.c src/core/collective.h \
	src/core/error.c src/core/error.h \
	src/core/fan_out.c src/core/fan_out.h \
	src/core/handles.c src/core/handles.h \
	src/core/hints.c src/core/hints.h \
	src/core/hints_file.c src/core/hints_file.h \
	src/core/hints_table.c src/core/hints_table.h \
	src/core/init.c src/core/init.h \
	src/core/job.c src/core/job.h \
	src/core/manager.c src/core/manager.h \
	src/core/mounts.c src/core/mounts.h \
	src/core/mpi_next.c src/core/mpi_next.h \
	src/core/preload.c src/core/preload.h \
	src/core/rpc.c src/core/rpc.h \
	src/core/stores.c src/core/stores.h \
	src/core/util.c src/core/util.h \
	src/core/workers.c src/core/workers.h

libinternal_la_SOURCES += \
	src/store/lock.c src/store/lock.h \
	src/store/map.c src/store/map.h \
	src/store/medium.c src/store/medium.h \
	src/store/power_loss.c src/store/power_loss.h \
	src/store/power_loss_cache.c src/store/power_loss_cache.h \
	src/store/record.c src/store/record.h \
	src/store/store.c src/store/store.h

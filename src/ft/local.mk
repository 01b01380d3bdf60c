libinternal_la_SOURCES += \
	src/ft/detector.h \
	src/ft/finalize.c src/ft/finalize.h \
	src/ft/mesh.c src/ft/mesh.h \
	src/ft/notification.c src/ft/notification.h \
	src/ft/ulfm.c \
	src/ft/watchdog_client.c

/*
 * power write|read STORE: fills three pages of a file, of which one is flushed and fenced, one
 * only flushed and one neither; or prints how many lines of each page are there.
 */
#include "../check.h"

#include "store/media/map.h"

#include <string.h>

int main(int argc, char **argv)
{
    struct store *store;
    struct store_map map;
    CHECK(argc == 3 && store_open(argv[2], CORE_FLUSH_AUTO, true, &store) == 0);
    if (strcmp(argv[1], "write") == 0) {
        CHECK(store_map_create(store, "file", 3 * STORE_PAGE, &map) == 0);
        CHECK(store_map_allocate(&map, 0, map.size) == 0);
        memset(map.base, 1, map.size);
        CHECK(store_persist(&map, map.base, STORE_PAGE) == 0);
        store_flush(&map, map.base + STORE_PAGE, STORE_PAGE);
        return 0;
    }
    CHECK(store_map_open(store, "file", 0, &map) == 0);
    for (int page = 0; page < 3; page++) {
        int lines = 0;
        for (int at = 0; at < STORE_PAGE; at += STORE_LINE)
            lines += map.base[page * STORE_PAGE + at];
        printf("%d ", lines);
    }
    return store_remove(store, "file");
}

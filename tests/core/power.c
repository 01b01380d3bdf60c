/*
 * power write|read STORE: fills three pages of a file, of which one is flushed and fenced, one
 * only flushed and one neither; or prints how many lines of each page are there. `power views
 * STORE` writes each page through a view of its own, flushes the last two, and fences one of them.
 */
#include "../check.h"

#include "store/media/map.h"

#include <string.h>

static void write_through_views(const struct store *store)
{
    struct store_map file, views[3];
    CHECK(store_map_create(store, "file", 1, &file) == 0);
    for (size_t page = 0; page < 3; page++) {
        struct store_map *view = &views[page];
        CHECK(store_map_view(&file, page * STORE_PAGE, STORE_PAGE, view) == 0);
        CHECK(view->fd == file.fd && store_map_allocate(view, 0, STORE_PAGE) == 0);
        store_map_populate(view, 0, STORE_PAGE);
        memset(view->base, 1, STORE_PAGE);
        if (page > 0)
            store_flush(view, view->base, STORE_PAGE);
    }
    store_map_close(&views[0]);
    CHECK(store_fence(&views[2]) == 0);
    store_map_close(&views[1]);
    store_map_close(&views[2]);
    store_map_close(&file);
}

int main(int argc, char **argv)
{
    /* They stay open to the end, as in a process that a cut has killed. */
    static struct store *store;
    static struct store_map map;
    CHECK(argc == 3 && store_open(argv[2], CORE_FLUSH_AUTO, true, &store) == 0);
    if (strcmp(argv[1], "views") == 0) {
        write_through_views(store);
        return 0;
    }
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

/*
 * files STEP...: changes files through the back end, for the test of tests/disk.c. A step is
 * write,NAME,PAGE,BYTE  resize,NAME,PAGES  flush,NAME  remove,NAME  rename,FROM,TO  or flush-names.
 */
#include "../check.h"

#include "backend/vfs.h"

#include <string.h>

enum { PAGE = 4096 };

static int change_file(char *const words[4])
{
    struct backend_file *file;
    char page[PAGE];
    uint64_t offset = words[2] ? PAGE * strtoull(words[2], NULL, 10) : 0;
    memset(page, words[3] ? *words[3] : 0, PAGE);
    CHECK(backend_open(words[1], BACKEND_WRITE | BACKEND_CREATE, 0600, &file) == 0);
    int error = words[3]   ? backend_write(file, page, PAGE, offset)
                : words[2] ? backend_truncate(file, offset)
                           : backend_flush(file);
    return error ? error : backend_close(file);
}

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++) {
        char *words[4];
        for (int k = 0; k < 4; k++)
            words[k] = strsep(&argv[i], ",");
        CHECK(words[0]);
        if (strcmp(words[0], "flush-names") == 0)
            CHECK(backend_flush_directory(".") == 0);
        else if (strcmp(words[0], "remove") == 0)
            CHECK(backend_remove(words[1]) == 0);
        else if (strcmp(words[0], "rename") == 0)
            CHECK(backend_rename(words[1], words[2]) == 0);
        else
            CHECK(change_file(words) == 0);
    }
    return 0;
}

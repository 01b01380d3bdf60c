#include "mappings.h"

#include "fail.h"
#include "objects.h"

#include <stdio.h>
#include <stdlib.h>

struct mapping {
    uintptr_t from, to;
    enum ipv_protection protection;
};

static IPV_LIST(struct mapping) mappings;

static void read_mappings(void)
{
    FILE *file = fopen("/proc/self/maps", "re");
    char *line = NULL;
    if (!file)
        ipv_fail("cannot read /proc/self/maps");
    for (size_t room = 0; getline(&line, &room, file) > 0;) {
        char *at; /* FROM-TO rwxp ... */
        struct mapping mapping = {strtoull(line, &at, 16), 0, IPV_READABLE};
        mapping.to = strtoull(at + 1, &at, 16);
        if (at[2] == 'w' || at[3] == 'x')
            mapping.protection = at[2] == 'w' ? IPV_WRITABLE : IPV_EXECUTABLE;
        struct mapping *last = mappings.count ? &mappings.at[mappings.count - 1] : NULL;
        if (at[1] == 'r' && last && last->to == mapping.from &&
            last->protection == mapping.protection)
            last->to = mapping.to;
        else if (at[1] == 'r')
            IPV_APPEND(mappings, mapping);
    }
    free(line);
    fclose(file);
}

static int compare(const void *key, const void *item)
{
    uintptr_t address = *(const uintptr_t *)key;
    const struct mapping *mapping = item;
    return address < mapping->from ? -1 : address >= mapping->to;
}

enum ipv_protection ipv_mappings_protection(uintptr_t address, int64_t bytes)
{
    if (mappings.count == 0)
        read_mappings();
    const struct mapping *found =
        bsearch(&address, mappings.at, mappings.count, sizeof *found, compare);
    return found && (uintptr_t)bytes <= found->to - address ? found->protection : IPV_UNMAPPED;
}

void ipv_mappings_forget(void)
{
    mappings.count = 0;
}

bool ipv_is_address(uint64_t word)
{
    struct ipv_object object;
    return ipv_looks_like_address(word) && (ipv_object_find_near(word, &object) ||
                                            ipv_mappings_protection(word, 1) != IPV_UNMAPPED);
}

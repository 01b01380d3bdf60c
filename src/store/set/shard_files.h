/* What shard.c needs of shard_files.c, beyond shard.h. */
#ifndef STORE_SET_SHARD_FILES_H
#define STORE_SET_SHARD_FILES_H

#include "store/set/shard.h"

/* The number that follows `prefix` in `name`, if `suffix` alone follows that; otherwise -1. */
int store_shard_number_in(const char *name, const char *prefix, const char *suffix);

/* Within a shard, a file that is not there is damage. */
int store_shard_map_file(const struct store_shard *shard, const char *name, struct store_map *map);

/* Makes and maps a zeroed file, in place of any with that name. `huge_pages` is a wish. */
int store_shard_make_file(const struct store *directory, const char *name, size_t bytes,
                          bool huge_pages, struct store_map *map);

#endif

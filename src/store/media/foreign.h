/* Memory that the program has mapped by itself, outside any store. */
#ifndef STORE_MEDIA_FOREIGN_H
#define STORE_MEDIA_FOREIGN_H

#include <stdbool.h>
#include <stddef.h>

/* Whether flushing the CPU's caches is enough to make it durable. */
bool store_is_pmem(const void *base, size_t bytes);

/* Makes it durable, if it maps a file. Returns an MPI error class. */
int store_persist_foreign(const void *base, size_t bytes);

#endif

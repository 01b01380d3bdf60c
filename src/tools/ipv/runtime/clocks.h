/* The memory in which the program has stored clock readings. They differ between two runs of one
 * problem, so they are no inputs; and those from before the loop mean nothing to another run, so
 * they are not restored. Thread-safe. */
#ifndef IPV_CLOCKS_H
#define IPV_CLOCKS_H

#include <stddef.h>

/* Calls `visit`, in rising order, on the readings that lie wholly between `from` and `to` and have
 * not been overwritten since. */
typedef void ipv_clock_visitor(char *address, size_t bytes, void *context);
void ipv_clocks_each(const char *from, const char *to, ipv_clock_visitor *visit, void *context);

#endif

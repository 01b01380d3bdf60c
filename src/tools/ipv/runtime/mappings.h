/* What the kernel knows of memory that is in none of the program's objects. */
#ifndef IPV_MAPPINGS_H
#define IPV_MAPPINGS_H

#include <stdbool.h>
#include <stdint.h>

enum ipv_protection { IPV_UNMAPPED, IPV_READABLE, IPV_EXECUTABLE, IPV_WRITABLE };

/* The answers hold as of the first question after the last ipv_mappings_forget. */
enum ipv_protection ipv_mappings_protection(uintptr_t address, int64_t bytes);
void ipv_mappings_forget(void);

/* Whether a word of unknown type is an address in use. */
bool ipv_is_address(uint64_t word);

#endif

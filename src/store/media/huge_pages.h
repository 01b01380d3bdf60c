/* Huge pages, for private memory and for files on tmpfs. */
#ifndef STORE_MEDIA_HUGE_PAGES_H
#define STORE_MEDIA_HUGE_PAGES_H

#include <stdint.h>
#include <unistd.h>

struct store_map;

static inline size_t store_page_bytes(void)
{
    return (size_t)sysconf(_SC_PAGESIZE);
}

/* A huge page spans what one page of 8-byte page table entries maps. */
static inline size_t store_huge_page_pages(void)
{
    return store_page_bytes() / sizeof(uint64_t);
}

/* mmap for reading and writing. A mapping with room for a huge page starts at a multiple of one,
 * unless there is no address space to spare. */
void *store_map_aligned(size_t bytes, int flags, int fd, off_t offset);

/* Merges the huge pages that lie wholly within a range, and returns how many it made. */
size_t store_merge_pages(char *start, size_t bytes);

/* For a new, empty file on tmpfs: gives it zeroed huge pages from its start, for as long as those
 * come faster than small ones. A hint, which store_map_allocate must follow. */
void store_map_use_huge_pages(const struct store_map *map);

#endif

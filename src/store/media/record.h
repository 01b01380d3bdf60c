/*
 * The head of every persistent record. All formats are little-endian, and have no padding but
 * what they name.
 */
#ifndef STORE_MEDIA_RECORD_H
#define STORE_MEDIA_RECORD_H

#include <stddef.h>
#include <stdint.h>

struct store_record {
    uint64_t checksum; /* core_hash, with seed 0, of the rest of the record */
    char magic[8];
    uint32_t version;
    uint32_t bytes; /* of the whole record, this head included */
};

/* Fills in the head of a record of `bytes`. `magic` has 8 characters. It flushes nothing. */
void store_record_seal(struct store_record *record, const char *magic, uint32_t version,
                       size_t bytes);

enum store_record_status {
    STORE_RECORD_GOOD,
    STORE_RECORD_BLANK,   /* its head is all zeros: it was never written */
    STORE_RECORD_DAMAGED, /* or torn, or cut short */
    STORE_RECORD_NEWER,   /* whole, but of a format version above `newest` */
};

/* Checks a record that needs at least `least` bytes, and reads no more than `available`. */
enum store_record_status store_record_check(const struct store_record *record, const char *magic,
                                            uint32_t newest, size_t least, size_t available);

/* 0 for a good record; otherwise MPI_ERR_IO, with a message that names `path` and the fault. */
int store_record_error(enum store_record_status status, const char *path);

#endif

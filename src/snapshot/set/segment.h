/*
 * The data files of a set's snapshots. Each rank's version is one segment of its store's file.
 * Nothing that is read leaves here unchecked.
 */
#ifndef SNAPSHOT_SET_SEGMENT_H
#define SNAPSHOT_SET_SEGMENT_H

#include "snapshot/set/series.h"
#include "store/set/contents.h"
#include "store/set/parity/extract.h"

#define SNAPSHOT_CHUNK ((size_t)64 << 10) /* what one checksum covers */
#define SNAPSHOT_BATCH ((size_t)1 << 20)  /* what is read or written at a time */

struct snapshot_object {
    uint64_t key[2];
    uint64_t bytes;
    uint64_t written;    /* as in the set's index */
    uint64_t checksum;   /* the sum of its chunks' */
    uint64_t sums, data; /* where those and its bytes start, within the segment */
    uint32_t flags;      /* enum store_entry_flags */
    uint32_t zero;
    char label[STORE_LABEL_SIZE];
};

struct snapshot_segment {
    struct store_record record; /* covers the objects too */
    struct snapshot_id id;
    uint32_t rank, ranks;
    int64_t version;
    int64_t time; /* of the commit, in seconds since 1970 */
    uint64_t fingerprint;
    uint64_t bytes; /* up to the next segment */
    uint64_t count;
    struct snapshot_object objects[];
};

/* ---- Writing ---- */

/* Where a segment goes. */
struct snapshot_target {
    const char *directory; /* of the series */
    struct snapshot_id id;
    int file, files;
    int segments; /* of that file */
    int ranks;
    int64_t keep;
    const struct store *shared; /* orders the file's writers; NULL if there is only one */
};

/*
 * Appends a rank's version, and marks the file if that completes it. Unless `stable` is NULL, it
 * has for each entry NULL, or bytes to take in place of the slot's.
 */
int snapshot_write_segment(const struct snapshot_target *target, int rank,
                           const struct store_contents *contents, char *const *stable);

/* The same for a lost rank, whose version this process reads out of the parity. */
int snapshot_write_extracted_segment(const struct snapshot_target *target, int rank,
                                     struct store_parity_extraction *extraction);

/* ---- Reading ---- */

/* A whole snapshot. Zero it before its first use. */
struct snapshot_reader {
    struct snapshot_summary {
        char directory[BACKEND_NAME_MAX]; /* of the series */
        struct snapshot_id id;
        int ranks;
        int64_t version; /* the highest of the ranks' */
        int64_t time;
        uint64_t bytes; /* of all objects */
    } summary;
    struct snapshot_location {
        int64_t version;
        uint64_t fingerprint;
        uint64_t offset;
        int64_t file;
    } * locations; /* by rank; NULL if nothing is open */

    /* The segment that was asked for last */
    struct snapshot_segment *segment;
    struct backend_file *file;
    char path[BACKEND_NAME_MAX];
};

/* Local. Finds all segments. Damage is MPI_ERR_IO, here and below. */
int snapshot_reader_open(const char *directory, const struct snapshot_listed *listed,
                         struct snapshot_reader *reader);

/* Collective. Gives all ranks what rank 0 has opened. */
int snapshot_reader_share(MPI_Comm comm, struct snapshot_reader *reader);

void snapshot_reader_close(struct snapshot_reader *reader);

/* Makes reader->segment that of `rank`. The next two calls are about its objects. */
int snapshot_reader_seek(struct snapshot_reader *reader, int rank);

/* NULL if it has no such key. */
const struct snapshot_object *snapshot_reader_find(const struct snapshot_reader *reader,
                                                   const char *key);

/* Reads whole chunks: `offset` starts one, and `offset + bytes` ends one or the object. */
int snapshot_reader_read(struct snapshot_reader *reader, const struct snapshot_object *object,
                         uint64_t offset, size_t bytes, void *data);

/* All three in one, for a key that the rank must have. */
int snapshot_reader_read_key(struct snapshot_reader *reader, int rank, const char *key,
                             uint64_t offset, size_t bytes, void *data);

/* Reads all that the ranks `first`, `first + step` and so on have. */
int snapshot_reader_verify(struct snapshot_reader *reader, int first, int step);

#endif

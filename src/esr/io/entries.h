/* Entries as they come from a file, and their way to the ranks that own their rows. */
#ifndef ESR_IO_ENTRIES_H
#define ESR_IO_ENTRIES_H

#include "esr/base/esr.h"

/* An entry as the file gives it, or the mirror image of one. */
struct esr_entry {
    int64_t row, column, line;
    double value;
    bool mirrored;
};

struct esr_entries {
    struct esr_entry *at;
    size_t count;
};

int esr_entries_add(struct esr_entries *entries, struct esr_entry entry);

/* Collective: sends each entry to the rank whose even share of `n` rows has its row. They arrive in
 * the order of their senders, and of each sender's list. Nothing can be added after that. */
int esr_entries_deliver(struct esr_entries *entries, int64_t n, MPI_Comm comm);

#endif

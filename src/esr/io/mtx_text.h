/* The lines, words and numbers of a Matrix Market file, plain or gzipped. */
#ifndef ESR_IO_MTX_TEXT_H
#define ESR_IO_MTX_TEXT_H

#include "esr/base/esr.h"

#include <zlib.h>

enum { ESR_TEXT_LONGEST_LINE = 65536, ESR_TEXT_WORDS = 6 };

struct esr_text {
    const char *path;
    int64_t line;       /* the number of the line last read */
    int64_t most_bytes; /* no more text than this can be in the file */
    int words;          /* on that line, up to ESR_TEXT_WORDS; 0 at the end of the file */
    char *word[ESR_TEXT_WORDS];

    gzFile file;
    char *buffer, *next, *end;
    bool drained, after_return;
    int64_t end_offset; /* in the text, of `end` */
    int64_t stop;       /* lines that begin here or later are not read */
};

/* Close the text whether or not this succeeds. */
int esr_text_open(struct esr_text *text, const char *path);
void esr_text_close(struct esr_text *text);

/* Whether esr_text_take_share can find its place without reading up to it. */
bool esr_text_is_plain(const struct esr_text *text);

/* Leaves only share `index` of the unread lines to be read. Line numbers mean nothing after that.
 */
int esr_text_take_share(struct esr_text *text, int index, int shares);

/* Reads the next line that has words. From a % on, a line is skipped, unless `comments` is set. */
int esr_text_read(struct esr_text *text, bool comments);

/* Word `index` of the line as a whole number of at least 0, or as a finite real one. */
int esr_text_whole(struct esr_text *text, int index, int64_t *number);
int esr_text_real(struct esr_text *text, int index, double *number);

/* Records "FILE:LINE: cause" and returns MPI_ERR_ARG. */
int esr_text_refuse(struct esr_text *text, const char *format, ...) CORE_PRINTF(2, 3);

#endif

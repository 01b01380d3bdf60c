#include "store/set/parity/extract.h"

#include "core/rpc/collective.h"
#include "core/rpc/rpc.h"
#include "store/set/pages.h"
#include "store/set/parity/spans.h"

#include <stdlib.h>
#include <string.h>

enum { PIECE_PAGES = 256, PIECE = PIECE_PAGES * STORE_PAGE };

/* ---- Which ranks can be read ---- */

/* An older parity would pass for the newest, and take the rank back in silence. */
static bool find_codeword(const struct store_parity_survey *survey, int rank, int64_t stamp,
                          struct store_parity_codeword *word, int *member)
{
    *word = (struct store_parity_codeword){0};
    while (store_parity_next_codeword(survey, word) && word->report->stamp >= survey->newest) {
        const struct store_parity_report *report = word->report;
        for (*member = 0; *member < report->members && report->version_stamp == stamp; ++*member)
            if (report->ranks[*member] == rank && report->is_owner[*member])
                return true;
    }
    return false;
}

static int survey_shard(struct store_parity_remains *remains, int rank, const unsigned char lost[])
{
    const struct store_parity_place *place = &remains->places[rank];
    struct store_shard *shard;
    int error = store_shard_open(place->directory, rank, &shard);
    if (!error)
        error = store_parity_survey_add(&remains->survey, shard, lost, place->checked);
    store_shard_close(shard);
    return error;
}

/* A shard of the rank beside another member's is a ring copy. It is of no use, or the rank would
 * not be lost, but it may have held more than the parity does. */
static bool had_ring_copy(const struct store_parity_remains *remains, int rank,
                          struct store_parity_codeword word)
{
    for (int i = 0; i < word.count; i++) {
        const struct store_parity_place *place =
            &remains->places[word.report->ranks[word.report[i].from]];
        if (place->holder == remains->self && store_shard_exists(place->directory, rank))
            return true;
    }
    return false;
}

static bool is_within_limit(const struct store_parity_remains *remains,
                            struct store_parity_codeword word)
{
    return store_parity_is_within_limit(word, remains->sightings, remains->sighting_count);
}

static bool can_extract(const struct store_parity_remains *remains, int rank, int64_t stamp)
{
    struct store_parity_codeword word;
    int member;
    return find_codeword(&remains->survey, rank, stamp, &word, &member) &&
           is_within_limit(remains, word) && !had_ring_copy(remains, rank, word);
}

static int survey_all(struct store_parity_remains *remains)
{
    unsigned char *lost = malloc((size_t)remains->ranks);
    int error = lost ? 0 : core_fail_memory();
    for (int rank = 0; rank < remains->ranks && !error; rank++)
        lost[rank] = remains->places[rank].holder < 0;
    for (int rank = 0; rank < remains->ranks && !error; rank++)
        if (remains->places[rank].holder == remains->self)
            error = survey_shard(remains, rank, lost);
    free(lost);
    return store_parity_survey_share(&remains->survey, remains->comm, error);
}

int store_parity_remains_survey(struct store_parity_remains *remains, int64_t stamp, int *lacking)
{
    int rank = 0, error = survey_all(remains);
    if (error)
        return error;
    while (rank < remains->ranks &&
           (remains->places[rank].holder >= 0 || can_extract(remains, rank, stamp)))
        rank++;
    int64_t negated = -rank;
    error = core_allreduce_max(remains->comm, &negated, 1);
    *lacking = -negated < remains->ranks ? (int)-negated : -1;
    return error;
}

int store_parity_remains_find_doubtful(struct store_parity_remains *remains, int *doubtful)
{
    const struct store_parity_survey *survey = &remains->survey;
    struct store_parity_codeword word = {0};
    int error = survey_all(remains);
    *doubtful = -1;
    while (!error && store_parity_next_codeword(survey, &word) &&
           word.report->stamp >= survey->newest) {
        if (is_within_limit(remains, word))
            continue;
        for (int i = 0; i < word.report->members && *doubtful < 0; i++)
            if (word.report->is_owner[i] && remains->places[word.report->ranks[i]].holder < 0)
                *doubtful = word.report->ranks[i];
    }
    return error;
}

void store_parity_remains_free(struct store_parity_remains *remains)
{
    free(remains->places);
    free(remains->sightings);
    free(remains->survey.reports);
    *remains = (struct store_parity_remains){0};
}

/* ---- Reading one ---- */

struct store_parity_extraction {
    const struct store_parity_remains *remains;
    int reader;
    struct store_parity_header *header;
    int member;                       /* that is lost */
    struct store_parity_spans layout; /* its spans, which have no data */
    struct store_contents contents;
    bool known[STORE_PARITY_MEMBERS_MAX];
    struct store_parity_spans shares[STORE_PARITY_MEMBERS_MAX]; /* those that this process holds */
    struct store_parity_sum sum;                                /* of the last page's stripe */
    _Alignas(uint64_t) char piece[PIECE];
    char rooms[STORE_PARITY_MEMBERS_MAX][STORE_PAGE];
};

/* Some pages of the lost member. With none, the reader has finished. */
struct piece {
    size_t first, count;
};

static void free_extraction(struct store_parity_extraction *extraction)
{
    for (int i = 0; i < STORE_PARITY_MEMBERS_MAX; i++)
        store_parity_spans_free(&extraction->shares[i]);
    store_parity_spans_free(&extraction->layout);
    free(extraction->header);
    free(extraction);
}

/* Leaves *shard NULL unless this process holds it. */
static int open_share(const struct store_parity_remains *remains,
                      const struct store_parity_report *report, struct store_shard **shard)
{
    int rank = report->ranks[report->from];
    const struct store_parity_place *place = &remains->places[rank];
    *shard = NULL;
    return place->holder == remains->self ? store_shard_open(place->directory, rank, shard) : 0;
}

static int share_header(struct store_parity_extraction *extraction,
                        const struct store_parity_report *report)
{
    const struct store_parity_remains *remains = extraction->remains;
    int holder = remains->places[report->ranks[report->from]].holder;
    struct store_shard *shard;
    int error = core_agree(remains->comm, open_share(remains, report, &shard));
    if (!error)
        error =
            store_parity_share_header(remains->comm, holder, report, shard, &extraction->header);
    store_shard_close(shard);
    return error;
}

static int map_shares(struct store_parity_extraction *extraction, struct store_parity_codeword word)
{
    const struct store_parity_header *header = extraction->header;
    int error = store_parity_spans_make(header, extraction->member, &extraction->layout);
    for (int i = 0; i < word.count && !error; i++) {
        int member = word.report[i].from;
        struct store_shard *shard;
        extraction->known[member] = true;
        if (!(error = open_share(extraction->remains, &word.report[i], &shard)) && shard)
            error = store_parity_spans_map(header, shard, &extraction->shares[member]);
        store_shard_close(shard);
    }
    extraction->contents =
        (struct store_contents){.version = header->member[extraction->member].version,
                                .entries = store_parity_header_entries(header, extraction->member),
                                .count = header->member[extraction->member].entries};
    return error;
}

int store_parity_extraction_open(const struct store_parity_remains *remains, int rank,
                                 int64_t stamp, int reader,
                                 struct store_parity_extraction **extraction)
{
    struct store_parity_extraction *made = calloc(1, sizeof *made);
    int error = core_agree(remains->comm, made ? 0 : core_fail_memory());
    if (!made)
        return error;
    struct store_parity_codeword word;
    made->remains = remains;
    made->reader = reader;
    made->sum.stripe = -1;
    find_codeword(&remains->survey, rank, stamp, &word, &made->member);
    if (!error && !(error = share_header(made, word.report)))
        error = core_agree(remains->comm, map_shares(made, word));
    if (error)
        free_extraction(made);
    *extraction = error ? NULL : made;
    return error;
}

const struct store_contents *
store_parity_extraction_contents(const struct store_parity_extraction *extraction)
{
    return &extraction->contents;
}

/* What this process's shares add to a page of the lost member. */
static void add_up(struct store_parity_extraction *extraction, size_t page, char *to)
{
    const struct store_parity_header *header = extraction->header;
    struct store_parity_sum *sum = &extraction->sum;
    int members = (int)header->members, count = 0;
    int stripe = (extraction->member - (int)(page / header->rows) + members) % members;
    if (sum->stripe != stripe) {
        *sum = (struct store_parity_sum){.stripe = stripe, .target = extraction->member};
        store_parity_solve(members, (int)header->parities, extraction->known, sum);
    }
    const char *sources[STORE_PARITY_MEMBERS_MAX];
    uint8_t weights[STORE_PARITY_MEMBERS_MAX];
    for (int i = 0; i < members; i++) {
        size_t theirs = store_parity_lane(members, stripe, i) * header->rows + page % header->rows;
        if (!extraction->shares[i].count || !sum->weights[i] ||
            theirs >= header->parities * header->rows + header->member[i].pages)
            continue;
        weights[count] = sum->weights[i];
        sources[count++] =
            store_parity_spans_read(&extraction->shares[i], theirs, extraction->rooms[i]);
    }
    if (count)
        store_parity_combine(count, weights, sources, to);
    else
        memset(to, 0, STORE_PAGE);
}

/* Collective. Gives all processes the reader's `piece`, and the reader its pages. */
static int take_piece(struct store_parity_extraction *extraction, struct piece *piece)
{
    MPI_Comm comm = extraction->remains->comm;
    int error = core_broadcast(piece, sizeof *piece, extraction->reader, comm);
    for (size_t i = 0; i < piece->count && !error; i++)
        add_up(extraction, piece->first + i, extraction->piece + i * STORE_PAGE);
    if (error || !piece->count || comm == MPI_COMM_NULL)
        return error;
    /* In GF(256), adding is XOR. */
    MPI_Request request;
    bool reads = extraction->remains->self == extraction->reader;
    int code =
        PMPI_Ireduce(reads ? MPI_IN_PLACE : extraction->piece, reads ? extraction->piece : NULL,
                     (int)(piece->count * STORE_PAGE / sizeof(uint64_t)), MPI_UINT64_T, MPI_BXOR,
                     extraction->reader, comm, &request);
    return core_from_mpi(code ? code : core_wait(&request, MPI_STATUS_IGNORE));
}

int store_parity_extraction_read(struct store_parity_extraction *extraction, size_t entry,
                                 uint64_t offset, size_t bytes, void *data)
{
    size_t first = extraction->layout.items[entry + 1].first + offset / STORE_PAGE;
    int error = 0;
    for (size_t at = 0; at < bytes && !error; at += PIECE) {
        size_t size = CORE_MIN(bytes - at, (size_t)PIECE);
        error = take_piece(extraction,
                           &(struct piece){first + at / STORE_PAGE, store_page_count(size)});
        memcpy((char *)data + at, extraction->piece, size);
    }
    return error;
}

int store_parity_extraction_close(struct store_parity_extraction *extraction)
{
    struct piece piece = {0};
    int error;
    do
        error = take_piece(extraction, &piece);
    while (!error && piece.count);
    free_extraction(extraction);
    return error;
}

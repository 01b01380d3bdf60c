/* Matrix multiplication that flushes only checksums.
 *
 * Each block of rows of C is the sum of partial products. None is updated once written, so its
 * checksum stays true, and after a crash shows whether it reached the medium. The paper keeps every
 * product whole; here only those of the last four blocks stay, since allocating the rest would cost
 * more than all else together. Its checksums are sums of rows and columns, where these are hashes:
 * a sum needs a tolerance for rounding, within which a lost line would go unnoticed. */
#include "state/direct.h"

#include "core/rpc/collective.h"

#include <string.h>

enum {
    BLOCK_ROWS = 64,
    RING_BLOCKS = 4,
    RING_ROWS = RING_BLOCKS * BLOCK_ROWS,
    DOUBLES_IN_LINE = STORE_LINE / sizeof(double)
};

struct matmul {
    struct state_direct direct;
    mpipmem_matmul_kernel *kernel;
    void *context;
    size_t m, n, k, width;
    const double *a, *b;
    size_t products; /* matrix number `products` is their sum */
    size_t blocks;   /* in a matrix */
    uint64_t problem;
    struct seal {
        uint64_t problem; /* says whose step this was, even if the block is lost */
        uint64_t checksum;
    } * seals;
    double *matrices;
};

struct block {
    size_t first_row, rows;
    double *data;
    size_t bytes;
    struct seal *seal;
};

static void plain_kernel(void *context, size_t m, size_t n, size_t k, const double *a, size_t lda,
                         const double *b, size_t ldb, double *c, size_t ldc)
{
    (void)context;
    for (size_t i = 0; i < m; i++) {
        double *row = memset(c + i * ldc, 0, n * sizeof *c);
        for (size_t l = 0; l < k; l++) {
            double factor = a[i * lda + l];
            for (size_t j = 0; j < n; j++)
                row[j] += factor * b[l * ldb + j];
        }
    }
}

static struct block block_at(const struct matmul *job, size_t matrix, size_t number)
{
    size_t first = number * BLOCK_ROWS, rows = CORE_MIN(BLOCK_ROWS, job->m - first);
    size_t row = matrix == job->products
                     ? first
                     : job->m + matrix * CORE_MIN(RING_ROWS, job->m) + first % RING_ROWS;
    return (struct block){first, rows, job->matrices + row * job->n, rows * job->n * sizeof(double),
                          &job->seals[matrix * job->blocks + number]};
}

static uint64_t checksum(const struct matmul *job, struct block block)
{
    return core_hash(block.data, block.bytes, job->problem + (uint64_t)(block.seal - job->seals));
}

static int seal(const struct matmul *job, struct block block)
{
    store_power_loss_access(block.data, block.bytes);
    *block.seal = (struct seal){job->problem, checksum(job, block)};
    return state_direct_persist(&job->direct, block.seal, sizeof *block.seal);
}

/* Whether an earlier run has left this block whole. It then stands for `steps` steps. */
static bool is_kept(const struct matmul *job, struct block block, size_t steps,
                    mpipmem_progress *found)
{
    if (block.seal->problem != job->problem)
        return false;
    double start = PMPI_Wtime();
    bool is_intact = block.seal->checksum == checksum(job, block);
    found->search_seconds += PMPI_Wtime() - start;
    found->reached += is_intact ? (int64_t)steps : 1;
    found->kept += is_intact ? (int64_t)steps : 0;
    return is_intact;
}

static void multiply_block(const struct matmul *job, size_t product, struct block block)
{
    size_t first = product * job->width, width = CORE_MIN(job->width, job->k - first);
    const double *a = job->a + block.first_row * job->k + first, *b = job->b + first * job->n;
    job->kernel(job->context, block.rows, job->n, width, a, job->k, b, job->n, block.data, job->n);
    for (size_t i = 0; i < block.rows; i++)
        store_power_loss_access(a + i * job->k, width * sizeof *a);
    store_power_loss_access(b, width * job->n * sizeof *b);
}

static void add_row(double *restrict sum, const double *restrict term, size_t n)
{
    size_t j = 0;
    /* Compilers vectorize a loop of known length even at -O2. */
    for (; j + DOUBLES_IN_LINE <= n; j += DOUBLES_IN_LINE)
        for (size_t l = 0; l < DOUBLES_IN_LINE; l++)
            sum[j + l] += term[j + l];
    for (; j < n; j++)
        sum[j] += term[j];
}

static void sum_block(const struct matmul *job, size_t number, struct block block)
{
    for (size_t at = 0; at < block.rows * job->n; at += job->n) {
        memset(block.data + at, 0, job->n * sizeof *block.data);
        for (size_t product = 0; product < job->products; product++) {
            const double *term = block_at(job, product, number).data + at;
            add_row(block.data + at, term, job->n);
            store_power_loss_access(term, job->n * sizeof *term);
        }
    }
}

/* The blocks of one turn of the ring go together, so that they share each panel of B in the cache.
 */
static int finish_blocks(const struct matmul *job, size_t first, size_t count,
                         mpipmem_progress *found)
{
    bool is_summed[RING_BLOCKS];
    for (size_t i = 0; i < count; i++)
        is_summed[i] =
            is_kept(job, block_at(job, job->products, first + i), job->products + 1, found);
    int error = 0;
    for (size_t matrix = 0; matrix <= job->products; matrix++) {
        for (size_t i = 0; i < count && !error; i++) {
            struct block block = block_at(job, matrix, first + i);
            if (is_summed[i] || (matrix < job->products && is_kept(job, block, 1, found)))
                continue;
            if (matrix < job->products)
                multiply_block(job, matrix, block);
            else
                sum_block(job, first + i, block);
            error = seal(job, block);
        }
    }
    return error;
}

static int multiply(const struct matmul *job, double *c, mpipmem_progress *found)
{
    for (size_t first = 0; first < job->blocks; first += RING_BLOCKS) {
        size_t count = CORE_MIN(RING_BLOCKS, job->blocks - first);
        int error = finish_blocks(job, first, count, found);
        if (error)
            return error;
        for (size_t number = first; number < first + count; number++) {
            struct block sum = block_at(job, job->products, number);
            memcpy(c + sum.first_row * job->n, sum.data, sum.bytes);
            found->done += (int64_t)job->products + 1;
        }
    }
    found->is_complete = true;
    return 0;
}

static size_t block_count(size_t whole, size_t block)
{
    return whole / block + (whole % block != 0);
}

int mpipmem_matmul(mpipmem_state *state, mpipmem_matmul_kernel *kernel, void *context, size_t m,
                   size_t n, size_t k, const double *a, const double *b, double *c, size_t width,
                   mpipmem_progress *progress)
{
    int error = state_check(state);
    if (error)
        return state_raise(state, error);
    if (width == 0 || (m && k && !a) || (k && n && !b) || (m && n && !c))
        error = core_fail(MPI_ERR_ARG, "mpipmem_matmul needs A, B, C and a width of at least 1");
    if ((error = core_agree(store_set_comm(state->set), error)))
        return state_raise(state, error);

    struct matmul job = {.kernel = kernel ? kernel : plain_kernel,
                         .context = context,
                         .m = m,
                         .n = n,
                         .k = k,
                         .width = width,
                         .a = a,
                         .b = b,
                         .products = block_count(k, width),
                         .blocks = n ? block_count(m, BLOCK_ROWS) : 0};
    size_t matrices = state_direct_size(job.products, 1, 1);
    size_t seal_lines =
        block_count(state_direct_size(matrices, job.blocks, 0), STORE_LINE / sizeof *job.seals);
    size_t seal_bytes = state_direct_size(seal_lines, STORE_LINE, 0);
    size_t numbers =
        state_direct_size(state_direct_size(job.products, CORE_MIN(RING_ROWS, m), m), n, 0);
    mpipmem_progress found = {0};
    error = state_direct_open(state, "matmul", "MPMMATML", (uint64_t[4]){m, n, k, width},
                              state_direct_size(numbers, sizeof *c, seal_bytes), &job.direct);
    if (!error) {
        job.seals = (struct seal *)job.direct.body;
        job.matrices = (double *)(job.direct.body + seal_bytes);
        job.problem = core_hash(b, k * n * sizeof *b, core_hash(a, m * k * sizeof *a, 0)) | 1;
        error = multiply(&job, c, &found);
    }
    return state_direct_finish(state, error, &found, progress);
}

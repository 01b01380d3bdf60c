/* Matrix Market files as people have them, what is refused, and a seeded fuzz. */
#include "unit.h"

#include "esr/io/problem.h"

#include <math.h>
#include <zlib.h>

#define BANNER "%%MatrixMarket matrix "
#define SYMMETRIC BANNER "coordinate real symmetric\n"
#define GENERAL BANNER "coordinate real general\n"
#define LOWER "3 3 5\n1 1 4\n2 1 -1\n2 2 150\n3 2 2\n3 3 5"

static const double EXPECTED[3][3] = {{4, -1, 0}, {-1, 150, 2}, {0, 2, 5}};

static const char *const SPELLINGS[] = {
    SYMMETRIC LOWER "\n",
    BANNER "coordinate\302\240real symmetric\n" LOWER "\302\240",
    SYMMETRIC "3 3 5\n3 3 5\n1 2 -1\n2 2 150\n2 3 2\n1 1 4",
    BANNER "coordinate integer symmetric\n" LOWER,
    GENERAL "3 3 9\n1 1 4\n2 1 -1\n1 2 -1\n2 2 100\n2 2 50\n3 2 2\n2 3 2\n3 3 5\n1 3 0\n",
    BANNER "array real general\n3 3\n4\n-1\n0\n-1\n150\n2\n0\n2\n5\n",
    BANNER "array integer symmetric\n3 3\n4\n-1\n0\n150\n2\n5",
    "\357\273\277\r\n% mine\r\n%%MATRIXMARKET\tMatrix  Coordinate REAL Symmetric \r\n%\r\n\r\n"
    " 3\t3 +5\r\n1 1 +4\r\n\t\r\n% half way\r\n2\t1\t-.1E1 % why\r\n2 2 1.5D+02\r\n3 2 2.\r\n"
    "03 3 .5d1\r\n\r\n% the end",
    BANNER "coordinate real symmetric\r3 3 5\r1 1 4\r2 1 -1\r2 2 150\r3 2 2\r3 3 5\r",
};

static void write_bytes(const char *bytes, size_t count)
{
    FILE *file = fopen("a.mtx", "w");
    assert_non_null(file);
    assert_int_equal(fwrite(bytes, 1, count, file), count);
    fclose(file);
}

static void write_gzip(const char *text)
{
    gzFile file = gzopen("a.mtx", "w");
    gzputs(file, text);
    gzclose(file);
}

/* Reads a.mtx in two parts. If both succeed and it is 3 by 3, fills in `dense`. */
static int read_dense(double dense[3][3])
{
    memset(dense, 0, sizeof(double[3][3]));
    int error = 0;
    for (int part = 0; part < 2 && !error; part++) {
        struct esr_block block;
        error = esr_mtx_matrix("a.mtx", MPI_COMM_NULL, false, part, 2, &block);
        for (int64_t i = 0; !error && i < block.count; i++) {
            for (int64_t e = block.start[i]; e < block.start[i + 1]; e++) {
                assert_in_range(block.column[e], 0, block.n - 1);
                assert_true(isfinite(block.value[e]));
                if (block.n == 3)
                    dense[block.first + i][block.column[e]] += block.value[e];
            }
        }
        esr_block_free(&block);
    }
    return error;
}

static void expect_matrix(void)
{
    double dense[3][3];
    if (read_dense(dense))
        fail_msg("%s", core_message());
    assert_memory_equal(dense, EXPECTED, sizeof dense);
}

static void expect_refusal(const char *place, const char *cause)
{
    double dense[3][3];
    assert_int_equal(read_dense(dense), MPI_ERR_ARG);
    assert_contains(core_message(), place);
    assert_contains(core_message(), cause);
}

static void reads_every_spelling(void **state)
{
    (void)state;
    for (size_t i = 0; i < CORE_COUNT(SPELLINGS); i++) {
        write_text("a.mtx", SPELLINGS[i]);
        expect_matrix();
        write_gzip(SPELLINGS[i]);
        expect_matrix();
    }
}

static void refuses_by_line_and_cause(void **state)
{
    (void)state;
    static const char *const CASES[][3] = {
        {"", "a.mtx:1:", "banner"},
        {LOWER, "a.mtx:1:", "banner"},
        {BANNER "coordinate pattern symmetric\n1 1 1\n1 1\n", ":1:", "pattern"},
        {BANNER "coordinate complex hermitian\n1 1 1\n1 1 1 0\n", ":1:", "complex"},
        {BANNER "coordinate real skew-symmetric\n" LOWER, ":1:", "skew-symmetric"},
        {SYMMETRIC "% nothing\n", ":2:", "size"},
        {SYMMETRIC "0 0 0\n", ":2:", "zero"},
        {GENERAL "1 2 2\n1 1 1\n1 2 1\n", ":2:", "not square"},
        {SYMMETRIC "3 3 6\n1 1 4\n2 2 4\n3 3 4\n", ":5:", "ends after 3 entries"},
        {SYMMETRIC LOWER "\n3 1 1\n", ":8:", "more entries than the 5"},
        {SYMMETRIC "2 2 2\n1 1 4\n3 2 4\n", ":4:", "row index 3 is out of range"},
        {SYMMETRIC "2 2 2\n1 0 4\n2 2 4\n", ":3:", "column index 0 is out of range"},
        {SYMMETRIC "2 2 2\n-1 1 4\n2 2 4\n", ":3:", "'-1'"},
        {SYMMETRIC "1 1 1\n1 1 4,5\n", ":3:", "decimal point"},
        {SYMMETRIC "1 1 1\n1 1 4 5\n", ":3:", "ROW COLUMN VALUE"},
        {SYMMETRIC "1 1 1\n1 1 NaN\n", ":3:", "'NaN' is not a finite"},
        {SYMMETRIC "1 1 1\n1 1 1e999\n", ":3:", "not a finite"},
        {SYMMETRIC "1 1 1\n1 1 0x10\n", ":3:", "not a number"},
        {SYMMETRIC "1 1 2\n1 1 1e308\n1 1 1e308\n", ":4:", "infinity"},
        {BANNER "coordinate integer general\n1 1 1\n1 1 4.5\n", ":3:", "no integer"},
        {GENERAL LOWER, ":4:", "not symmetric"},
        {GENERAL "2 2 4\n1 1 4\n1 2 1\n2 1 1.001\n2 2 4\n", ":5:", "not symmetric"},
        {SYMMETRIC "2 2 4\n1 1 4\n1 2 1\n2 1 1\n2 2 4\n", ":5:", "both triangles"},
        {SYMMETRIC "9000000000000 9000000000000 1\n1 1 1\n", ":2:", "more rows than entries"},
        {SYMMETRIC "9000000000 9000000000 90000000000\n1 1 1\n", ":2:", "too large"},
        {SYMMETRIC "99999999999999999999 1 1\n", ":2:", "too large"},
        {BANNER "array real general\n9000000000 9000000000\n1\n", ":2:", "too large"},
        {"\377\376%", ":1:", "UTF-16"},
    };
    for (size_t i = 0; i < CORE_COUNT(CASES); i++) {
        write_text("a.mtx", CASES[i][0]);
        expect_refusal(CASES[i][1], CASES[i][2]);
    }
}

static void refuses_what_is_no_matrix_text(void **state)
{
    (void)state;
    static char bytes[1 << 20] = "a/a.mtx";
    memcpy(bytes + 257, "ustar", sizeof "ustar");
    write_bytes(bytes, 1024);
    expect_refusal("a.mtx:1:", "tar archive");
    write_bytes(SYMMETRIC "1 1 1\n1 1 4\0005\n", sizeof SYMMETRIC + 13);
    expect_refusal(":3:", "NUL");
    memset(bytes, '%', sizeof bytes);
    write_bytes(bytes, sizeof bytes);
    expect_refusal(":1:", "longer than");
    write_gzip(SPELLINGS[0]);
    assert_int_equal(truncate("a.mtx", 60), 0);
    expect_refusal("a.mtx:", "cut short");
}

/* Lines, and the two halves of a CRLF, fall on each side of the reader's buffer. */
static void counts_lines_across_buffers(void **state)
{
    (void)state;
    FILE *file = fopen("a.mtx", "w");
    fputs(SYMMETRIC "1 1 1\n", file);
    for (int line = 3; line < 400000; line++)
        fputs(line % 3 ? "\r\n" : "%\r\n", file);
    fputs("1 1 x", file);
    fclose(file);
    expect_refusal(":400000:", "'x'");
}

static void reads_vectors(void **state)
{
    (void)state;
    static const char *const VECTORS[] = {
        BANNER "array real general\n3 1\n7\n0\n9\n",
        BANNER "array real general\n1 3\n7\n0\n9\n",
        GENERAL "3 1 2\n3 1 9\n1 1 7\n",
    };
    struct esr_block block = {.n = 3, .first = 1, .count = 2};
    for (size_t i = 0; i < CORE_COUNT(VECTORS); i++) {
        double b[2] = {0, 0};
        write_text("b.mtx", VECTORS[i]);
        assert_int_equal(esr_mtx_vector("b.mtx", MPI_COMM_NULL, &block, b), 0);
        assert_true(b[0] == 0 && b[1] == 9);
    }
    write_text("b.mtx", BANNER "array real general\n2 1\n7\n0\n");
    assert_int_equal(esr_mtx_vector("b.mtx", MPI_COMM_NULL, &block, (double[2]){0}), MPI_ERR_ARG);
    assert_contains(core_message(), "b.mtx:2: the size is 2 by 1");
}

static size_t mutate(char *text, size_t length, uint64_t *seed)
{
    static const char *const PIECES[] = {"0", "-", "\n", "\r", " ", "%", "e", ".", "9999999999"};
    size_t at = core_random(seed) % length;
    const char *piece = PIECES[core_random(seed) % CORE_COUNT(PIECES)];
    switch (core_random(seed) % 4) {
    case 0:
        text[at] = (char)core_random(seed);
        return length;
    case 1:
        text[at] = (char)('0' + core_random(seed) % 4);
        return length;
    case 2:
        memmove(text + at, text + at + 1, length - at - 1);
        return length - 1;
    default:
        memmove(text + at + strlen(piece), text + at, length - at);
        for (size_t i = 0; piece[i]; i++)
            text[at + i] = piece[i];
        return length + strlen(piece);
    }
}

/* Any file gives a symmetric matrix or a refusal that names it. */
static void survives_fuzzing(void **state)
{
    (void)state;
    uint64_t seed = 1;
    int rounds = getenv("MPIPMEM_TEST_FULL") ? 300000 : 10000, accepted = 0;
    for (int round = 0; round < rounds; round++) {
        char text[512];
        size_t length = snprintf(text, sizeof text, "%s", SPELLINGS[round % CORE_COUNT(SPELLINGS)]);
        for (int changes = 1 + round % 3; changes > 0; changes--)
            length = mutate(text, length, &seed);
        write_bytes(text, length);
        double dense[3][3];
        if (read_dense(dense) != 0) {
            assert_contains(core_message(), "a.mtx:");
            continue;
        }
        accepted++;
        assert_true(dense[0][1] == dense[1][0] && dense[0][2] == dense[2][0] &&
                    dense[1][2] == dense[2][1]);
    }
    assert_in_range(accepted, rounds / 100, rounds / 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(reads_every_spelling),
        scratch_test(refuses_by_line_and_cause),
        scratch_test(refuses_what_is_no_matrix_text),
        scratch_test(counts_lines_across_buffers),
        scratch_test(reads_vectors),
        scratch_test(survives_fuzzing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

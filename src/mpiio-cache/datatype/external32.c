/* The external32 representation of MPI's predefined types. */
#include "mpiio-cache/datatype/flat.h"

#include "core/base/util.h"

#include <float.h>
#include <string.h>

/* Where long double is the x87's, the compiler has binary128 as a type of its own. */
#if LDBL_MANT_DIG == 113
typedef long double binary128;
#else
__extension__ typedef __float128 binary128;
#endif

static const struct {
    int64_t native, external;
} sizes[] = {
    [CACHE_FORM_BYTES] = {1, 1},
    [CACHE_FORM_WORD2] = {2, 2},
    [CACHE_FORM_WORD4] = {4, 4},
    [CACHE_FORM_WORD8] = {8, 8},
    [CACHE_FORM_WORD16] = {16, 16},
    [CACHE_FORM_LONG] = {sizeof(long), 4},
    [CACHE_FORM_UNSIGNED_LONG] = {sizeof(unsigned long), 4},
    [CACHE_FORM_WCHAR] = {sizeof(wchar_t), 2},
    [CACHE_FORM_LONG_DOUBLE] = {sizeof(long double), sizeof(binary128)},
};

/* Whether `type` is two numbers of one kind. */
static bool is_twin(MPI_Datatype type)
{
    const MPI_Datatype twins[] = {
        MPI_C_FLOAT_COMPLEX,
        MPI_C_DOUBLE_COMPLEX,
        MPI_CXX_FLOAT_COMPLEX,
        MPI_CXX_DOUBLE_COMPLEX,
        MPI_COMPLEX,
        MPI_DOUBLE_COMPLEX,
        MPI_2INT,
        MPI_2INTEGER,
        MPI_2REAL,
        MPI_2DOUBLE_PRECISION,
#ifdef MPI_COMPLEX4
        MPI_COMPLEX4,
#endif
#ifdef MPI_COMPLEX8
        MPI_COMPLEX8,
#endif
#ifdef MPI_COMPLEX16
        MPI_COMPLEX16,
#endif
#ifdef MPI_COMPLEX32
        MPI_COMPLEX32,
#endif
    };
    for (size_t i = 0; i < CORE_COUNT(twins); i++)
        if (type == twins[i])
            return true;
    return false;
}

enum cache_form cache_form_of(MPI_Datatype type, int64_t size)
{
    if (type != MPI_DATATYPE_NULL) { /* which is also what an MPI calls the types it lacks */
        if (type == MPI_LONG)
            return CACHE_FORM_LONG;
        if (type == MPI_UNSIGNED_LONG)
            return CACHE_FORM_UNSIGNED_LONG;
        if (type == MPI_WCHAR)
            return CACHE_FORM_WCHAR;
        if (type == MPI_LONG_DOUBLE || type == MPI_C_LONG_DOUBLE_COMPLEX ||
            type == MPI_CXX_LONG_DOUBLE_COMPLEX)
            return CACHE_FORM_LONG_DOUBLE;
        if (is_twin(type))
            size /= 2;
    }
    for (enum cache_form form = CACHE_FORM_WORD2; form <= CACHE_FORM_WORD16; form++)
        if (size == sizes[form].native)
            return form;
    return CACHE_FORM_BYTES;
}

int64_t cache_form_native_size(enum cache_form form)
{
    return sizes[form].native;
}

int64_t cache_form_external_size(enum cache_form form)
{
    return sizes[form].external;
}

int64_t cache_layout_external_size(const struct layout_node *piece)
{
    if (!piece->inner)
        return layout_piece_size(piece) / sizes[piece->form].native * sizes[piece->form].external;
    int64_t item = 0;
    for (size_t i = 0; i < piece->inner->count; i++)
        item += cache_layout_external_size(&piece->inner->pieces[i]);
    return item * piece->count;
}

/* Copies a word of `size` bytes between this machine's byte order and big-endian. */
static inline void reorder(void *to, const void *from, int64_t size)
{
    for (int64_t i = 0; i < size; i++)
        ((char *)to)[i] =
            ((const char *)from)[__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? i : size - 1 - i];
}

/* Assigns the `from_type` at `from` to a `to_type` at `to`. */
#define CONVERT(to_type, to, from_type, from)                                                      \
    do {                                                                                           \
        from_type source;                                                                          \
        memcpy(&source, from, sizeof source);                                                      \
        to_type target = (to_type)source;                                                          \
        memcpy(to, &target, sizeof target);                                                        \
    } while (0)

/* Gives the element at `native` its external size, in this machine's byte order. */
static const void *narrow(enum cache_form form, const void *native, void *scratch)
{
    if (form == CACHE_FORM_LONG || form == CACHE_FORM_UNSIGNED_LONG)
        CONVERT(uint32_t, scratch, unsigned long, native);
    else if (form == CACHE_FORM_WCHAR)
        CONVERT(uint16_t, scratch, wchar_t, native);
    else if (form == CACHE_FORM_LONG_DOUBLE)
        CONVERT(binary128, scratch, long double, native);
    else
        return native;
    return scratch;
}

static void widen(enum cache_form form, void *native, const void *word)
{
    if (form == CACHE_FORM_LONG)
        CONVERT(long, native, int32_t, word);
    else if (form == CACHE_FORM_UNSIGNED_LONG)
        CONVERT(unsigned long, native, uint32_t, word);
    else if (form == CACHE_FORM_WCHAR)
        CONVERT(wchar_t, native, uint16_t, word);
    else
        CONVERT(long double, native, binary128, word);
}

void cache_form_encode(enum cache_form form, void *external, const void *native, int64_t count)
{
    if (form == CACHE_FORM_BYTES) {
        memcpy(external, native, count);
        return;
    }
    char scratch[sizeof(binary128)];
    for (int64_t i = 0; i < count; i++)
        reorder((char *)external + i * sizes[form].external,
                narrow(form, (const char *)native + i * sizes[form].native, scratch),
                sizes[form].external);
}

void cache_form_decode(enum cache_form form, void *native, const void *external, int64_t count)
{
    if (form == CACHE_FORM_BYTES) {
        memcpy(native, external, count);
        return;
    }
    char scratch[sizeof(binary128)] = {0};
    bool same_size = form <= CACHE_FORM_WORD16;
    for (int64_t i = 0; i < count; i++) {
        char *element = (char *)native + i * sizes[form].native;
        reorder(same_size ? element : scratch, (const char *)external + i * sizes[form].external,
                sizes[form].external);
        if (!same_size)
            widen(form, element, scratch);
    }
}

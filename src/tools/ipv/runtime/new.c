/* C++'s operator new and operator delete, on the allocators that record. They replace libstdc++'s,
 * whose other forms call these, so that what the library allocates for the program is known too. */
#include <stdlib.h>

#define REPLACES(symbol) __asm__(symbol) __attribute__((weak))

_Noreturn void ipv_throw_bad_alloc(void) __asm__("_ZSt17__throw_bad_allocv");

void *ipv_new(size_t bytes) REPLACES("_Znwm");
void *ipv_new_aligned(size_t bytes, size_t alignment) REPLACES("_ZnwmSt11align_val_t");
void ipv_delete(void *memory) REPLACES("_ZdlPv");
void ipv_delete_aligned(void *memory, size_t alignment) REPLACES("_ZdlPvSt11align_val_t");

static void *or_throw(void *memory)
{
    if (!memory)
        ipv_throw_bad_alloc();
    return memory;
}

void *ipv_new(size_t bytes)
{
    return or_throw(malloc(bytes ? bytes : 1));
}

void *ipv_new_aligned(size_t bytes, size_t alignment)
{
    void *memory = NULL;
    if (alignment < sizeof memory)
        alignment = sizeof memory;
    return or_throw(posix_memalign(&memory, alignment, bytes ? bytes : 1) ? NULL : memory);
}

void ipv_delete(void *memory)
{
    free(memory);
}

void ipv_delete_aligned(void *memory, size_t alignment)
{
    (void)alignment;
    free(memory);
}

#include "clocks.h"

#include "abi.h"
#include "fail.h"

#include <pthread.h>
#include <string.h>

/* A reading, or a word of a longer one. */
struct reading {
    char *address;
    size_t bytes;
    uint64_t value;
};

static IPV_LIST(struct reading) readings; /* by address */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static size_t first_from(const char *address)
{
    size_t low = 0;
    for (size_t high = readings.count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if ((uintptr_t)readings.at[middle].address < (uintptr_t)address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

void mpipmem_ipv_clock(char *address, int64_t bytes)
{
    if (!address) /* as time() may be given */
        return;
    pthread_mutex_lock(&lock);
    for (struct reading word; bytes > 0; address += word.bytes, bytes -= (int64_t)word.bytes) {
        word = (struct reading){address, bytes < 8 ? (size_t)bytes : 8, 0};
        memcpy(&word.value, address, word.bytes);
        size_t i = first_from(address);
        if (i == readings.count || readings.at[i].address != address) {
            IPV_APPEND(readings, word);
            memmove(&readings.at[i + 1], &readings.at[i], (readings.count - 1 - i) * sizeof word);
        }
        readings.at[i] = word;
    }
    pthread_mutex_unlock(&lock);
}

void ipv_clocks_each(const char *from, const char *to, ipv_clock_visitor *visit, void *context)
{
    pthread_mutex_lock(&lock);
    for (size_t i = first_from(from); i < readings.count && readings.at[i].address < to; i++) {
        struct reading reading = readings.at[i];
        if (reading.address >= from && reading.address + reading.bytes <= to &&
            memcmp(reading.address, &reading.value, reading.bytes) == 0) {
            visit(reading.address, reading.bytes, context);
            from = reading.address + reading.bytes;
        }
    }
    pthread_mutex_unlock(&lock);
}

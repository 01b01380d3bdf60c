/* Finds the arrays that a kernel or an MPI call touches. Only addresses are compared, so it makes
 * no difference through which pointer the program reaches an array. */
#include "loop.h"

#include <stdio.h>
#include <string.h>

/* A nonblocking receive into an array. */
struct receive {
    MPI_Request request;
    const MPI_Request *waited_as; /* during a call that may complete it */
    struct ipv_array *array;
    struct ipv_ranges ranges;
    int64_t shift;
};

int mpipmem_ipv_active;

static struct ipv_loop *attached;
static struct receive *receives;
static size_t receive_count, receive_capacity;

#define EACH_IN_PLACE(array)                                                                       \
    for (struct ipv_array * (array) = attached->arrays.at;                                         \
         (array) < attached->arrays.at + attached->arrays.count; (array)++)                        \
        if (!(array)->is_copied)

void ipv_kernels_attach(struct ipv_loop *loop)
{
    attached = loop;
    mpipmem_ipv_active = 0;
    for (size_t i = 0; loop && i < loop->arrays.count; i++)
        mpipmem_ipv_active |= !loop->arrays.at[i].is_copied;
}

/* From now on the program works on the original. */
static void switch_to_copying(struct ipv_array *array, const char *reason, const char *detail)
{
    if (reason)
        snprintf(array->reason, sizeof array->reason, "%s%s", reason, detail);
    ipv_array_copy_back(array);
    array->is_copied = true;
    ipv_kernels_attach(attached);
}

static bool holds(const struct ipv_object *object, uintptr_t address)
{
    return address - (uintptr_t)object->start < (uintptr_t)object->bytes;
}

/* The addresses from an access's lowest to its highest; false if they are not known. */
static bool find_hull(const struct ipv_access *access, struct ipv_range *hull)
{
    const int64_t far = INT64_C(1) << 56;
    int64_t from = (int64_t)access->address;
    if ((access->flags & IPV_UNBOUNDED) || from < -far || from > far || access->bytes > far ||
        access->bytes < 0)
        return false;
    *hull = (struct ipv_range){from, from + access->bytes};
    for (int d = 0; d < IPV_MAX_DEPTH; d++) {
        int64_t travel;
        if (access->count[d] < 1 || access->count[d] > far ||
            __builtin_mul_overflow(access->stride[d], access->count[d] - 1, &travel) ||
            travel > far || travel < -far)
            return false;
        *(travel < 0 ? &hull->from : &hull->to) += travel;
    }
    return true;
}

static bool is_empty(const struct ipv_access *access)
{
    bool empty = access->bytes == 0;
    for (int d = 0; d < IPV_MAX_DEPTH; d++)
        empty |= access->count[d] == 0;
    return empty && !(access->flags & IPV_UNBOUNDED);
}

enum relation { APART, INSIDE, UNCLEAR };

/* An access stays inside the object that its base points into, or just past. */
static enum relation relate_by_base(const struct ipv_access *access, const struct ipv_array *array)
{
    struct ipv_object other;
    if (holds(&array->object, access->base))
        return array->bytes == array->object.bytes ? INSIDE : UNCLEAR;
    if (holds(&array->object, access->base - 1) || !ipv_object_find(access->base, &other))
        return UNCLEAR;
    return APART;
}

static enum relation relate(const struct ipv_access *access, struct ipv_array *array,
                            struct ipv_use *use)
{
    int64_t original = (int64_t)(uintptr_t)array->original;
    struct ipv_range hull;
    *use = (struct ipv_use){access, array, 0, {0, array->bytes}, false};
    if (!find_hull(access, &hull))
        return relate_by_base(access, array);
    hull = (struct ipv_range){hull.from - original, hull.to - original};
    if (hull.to <= 0 || hull.from >= array->bytes)
        return APART;
    use->start = (int64_t)access->address - original;
    use->is_regular = hull.from >= 0 && hull.to <= array->bytes;
    use->hull.from = hull.from < 0 ? 0 : hull.from;
    use->hull.to = hull.to > array->bytes ? array->bytes : hull.to;
    if (use->is_regular)
        return INSIDE;
    /* The hull of a guarded access, such as i > 0 ? u[i - 1] : 0, may stick out of its object. */
    return (access->flags & IPV_MAYBE) ? relate_by_base(access, array) : UNCLEAR;
}

/* Whether an access that lies elsewhere must take the shift of one of these uses. */
static bool shares_a_slot(const struct ipv_access *accesses, int64_t count,
                          const struct ipv_use *uses, size_t use_count)
{
    size_t next = 0;
    for (const struct ipv_access *access = accesses; access < accesses + count; access++) {
        if (next < use_count && uses[next].access == access) {
            next++;
            continue;
        }
        for (size_t i = 0; i < use_count; i++)
            if (uses[i].access->slot == access->slot && !is_empty(access))
                return true;
    }
    return false;
}

static void resolve(struct ipv_array *array, const struct ipv_access *accesses, int64_t count,
                    int64_t *shifts)
{
    static struct ipv_use *uses;
    static size_t capacity;
    size_t use_count = 0;
    bool is_clear = true;
    uses = ipv_reserve(uses, &capacity, (size_t)count, sizeof *uses);
    for (int64_t i = 0; i < count && is_clear; i++) {
        enum relation relation =
            is_empty(&accesses[i]) ? APART : relate(&accesses[i], array, &uses[use_count]);
        use_count += relation == INSIDE;
        is_clear = relation != UNCLEAR;
    }
    if (!is_clear || shares_a_slot(accesses, count, uses, use_count)) {
        switch_to_copying(array, "an access may fall both inside and outside it", "");
    } else if (use_count > 0 && !ipv_array_resolve(array, uses, use_count, shifts)) {
        switch_to_copying(array, NULL, NULL);
        for (size_t i = 0; i < use_count; i++)
            shifts[uses[i].access->slot] = 0;
    }
}

void mpipmem_ipv_kernel(const struct ipv_access *accesses, int64_t count, int64_t *shifts)
{
    for (int64_t i = 0; i < count; i++)
        shifts[accesses[i].slot] = 0;
    if (!mpipmem_ipv_active)
        return;
    bool is_too_fine = ++attached->kernels > attached->kernel_limit;
    EACH_IN_PLACE(array)
    {
        if (is_too_fine)
            switch_to_copying(array, "the loop works in too many small steps to follow", "");
        else
            resolve(array, accesses, count, shifts);
    }
}

static int combiner_of(MPI_Datatype type, bool *has_large_counts)
{
    int combiner = MPI_UNDEFINED;
#if MPI_VERSION >= 4
    MPI_Count integers, addresses, counts, types;
    MPI_Type_get_envelope_c(type, &integers, &addresses, &counts, &types, &combiner);
    *has_large_counts = counts > 0;
#else
    int integers, addresses, types;
    MPI_Type_get_envelope(type, &integers, &addresses, &types, &combiner);
    *has_large_counts = false;
#endif
    return combiner;
}

/* A vector, such as a grid's column, adds a dimension. Other types are taken as their hulls. */
static void describe_vector(const char *buffer, MPI_Datatype type, struct ipv_access *access)
{
    bool is_large;
    if (combiner_of(type, &is_large) != MPI_COMBINER_VECTOR || is_large)
        return;
    int shape[3]; /* blocks, their length, and their stride */
    MPI_Aint lower, extent;
    MPI_Datatype element;
    MPI_Type_get_contents(type, 3, 0, 1, shape, &lower, &element);
    MPI_Type_get_extent(element, &lower, &extent);
    if (combiner_of(element, &is_large) != MPI_COMBINER_NAMED) {
        MPI_Type_free(&element);
        return;
    }
    access->address = (uintptr_t)buffer;
    access->bytes = shape[1] * extent;
    access->stride[0] = shape[2] * extent;
    access->count[0] = shape[0];
}

/* A message may be shorter than its buffer, so no byte is certain. It has no base, since a
 * datatype can lead from one object into another. */
static struct ipv_access describe_message(const char *buffer, int64_t count, MPI_Datatype type,
                                          int64_t flags)
{
    struct ipv_access access = {.flags = flags | IPV_MAYBE};
    for (int d = 0; d < IPV_MAX_DEPTH; d++)
        access.count[d] = 1;
    if (count <= 0 || type == MPI_DATATYPE_NULL)
        return access;
    MPI_Aint lower, extent, true_extent;
    MPI_Type_get_extent(type, &lower, &extent);
    MPI_Type_get_true_extent(type, &lower, &true_extent);
    access.address = (uintptr_t)buffer + (uintptr_t)lower;
    access.bytes = true_extent;
    access.stride[1] = extent;
    access.count[1] = count;
    describe_vector(buffer, type, &access);
    return access;
}

char *mpipmem_ipv_message(char *buffer, int64_t count, const MPI_Datatype *type, int64_t use)
{
    if (!mpipmem_ipv_active || buffer == MPI_IN_PLACE)
        return buffer;
    struct ipv_access both[2] = {describe_message(buffer, count, *type, 0)};
    both[1] = both[0];
    both[1].flags |= IPV_WRITE;
    int64_t shift = 0;
    mpipmem_ipv_kernel(both + (use == IPV_RECEIVES), use == IPV_UPDATES ? 2 : 1, &shift);
    return buffer + shift;
}

int mpipmem_ipv_irecv(void *buffer, int count, MPI_Datatype type, int source, int tag,
                      MPI_Comm comm, MPI_Request *request)
{
    if (!mpipmem_ipv_active || count <= 0 || type == MPI_DATATYPE_NULL || source == MPI_PROC_NULL)
        return MPI_Irecv(buffer, count, type, source, tag, comm, request);
    struct ipv_access access = describe_message(buffer, count, type, IPV_WRITE);
    struct receive receive = {.array = ipv_array_at(attached, (char *)access.address, 1)};
    struct ipv_use use;
    MPI_Count size = 0;
    MPI_Type_size_x(type, &size);
    /* What arrives may have to be moved, so its bytes must be known exactly. */
    if (receive.array && !receive.array->is_copied &&
        (relate(&access, receive.array, &use) != INSIDE || !ipv_use_list(&use, &receive.ranges) ||
         ipv_ranges_bytes(&receive.ranges) != count * size))
        switch_to_copying(receive.array, "MPI_Irecv fills it by an irregular datatype", "");
    int64_t shift = 0;
    mpipmem_ipv_kernel(&access, 1, &shift);
    int error = MPI_Irecv((char *)buffer + shift, count, type, source, tag, comm, request);
    if (error == MPI_SUCCESS && receive.array && !receive.array->is_copied) {
        receive.request = *request;
        receive.shift = shift;
        receives = ipv_reserve(receives, &receive_capacity, receive_count + 1, sizeof *receives);
        receives[receive_count++] = receive;
    } else {
        ipv_ranges_free(&receive.ranges);
    }
    return error;
}

static void complete_receive(struct receive *receive)
{
    ipv_array_received(receive->array, &receive->ranges, receive->array->original + receive->shift);
    ipv_ranges_free(&receive->ranges);
}

void mpipmem_ipv_before_wait(int64_t count, const MPI_Request *requests)
{
    for (struct receive *receive = receives; receive < receives + receive_count; receive++) {
        receive->waited_as = NULL;
        for (int64_t i = 0; i < count; i++)
            if (requests[i] == receive->request)
                receive->waited_as = &requests[i];
    }
}

void mpipmem_ipv_after_wait(void)
{
    size_t pending = 0;
    for (struct receive *receive = receives; receive < receives + receive_count; receive++) {
        if (receive->waited_as && *receive->waited_as == MPI_REQUEST_NULL)
            complete_receive(receive);
        else
            receives[pending++] = *receive;
    }
    receive_count = pending;
}

bool ipv_kernels_wait_receives(void)
{
    bool was_idle = true;
    for (struct receive *receive = receives; receive < receives + receive_count; receive++) {
        int is_done = 0;
        while (!is_done)
            MPI_Request_get_status(receive->request, &is_done, MPI_STATUS_IGNORE);
        complete_receive(receive);
        was_idle = false;
    }
    receive_count = 0;
    return was_idle;
}

void mpipmem_ipv_escape(const char *pointer, const char *callee)
{
    if (!mpipmem_ipv_active)
        return;
    EACH_IN_PLACE(array)
    {
        if (holds(&array->object, (uintptr_t)pointer))
            switch_to_copying(array, "it was passed to ", callee);
    }
}

void mpipmem_ipv_abandon(void)
{
    if (!mpipmem_ipv_active)
        return;
    EACH_IN_PLACE(array)
    {
        switch_to_copying(array, "the program is exiting", "");
    }
}

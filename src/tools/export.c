/* `mpipmem export`: a state's arrays, whole, as files that numpy.load reads. */
#include "core/base/job.h"
#include "core/rpc/collective.h"
#include "snapshot/directory.h"
#include "state/blocks.h"
#include "tools/progress.h"
#include "tools/set_series.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { NPY_ALIGNMENT = 64, NPY_PREFIX = 10, NPY_HEADER_MAX = 1024 };

struct output {
    struct snapshot_reader *reader;
    FILE *file;
    const char *path;
    uint64_t start, position; /* of the data; where in that the file is */
};

static int read_block(void *context, int rank, const char *key, uint64_t offset, size_t bytes,
                      void *data)
{
    const struct output *output = context;
    return snapshot_reader_read_key(output->reader, rank, key, offset, bytes, data);
}

static int write_cells(void *context, uint64_t offset, const void *data, size_t bytes)
{
    struct output *output = context;
    if ((offset != output->position &&
         fseeko(output->file, (off_t)(output->start + offset), SEEK_SET)) ||
        fwrite(data, 1, bytes, output->file) != bytes)
        return core_fail_errno(errno, "cannot write %s", output->path);
    output->position = offset + bytes;
    return 0;
}

/* Version 1.0 of the NPY format. */
static int write_header(struct output *output, const struct state_block *block)
{
    char header[NPY_HEADER_MAX] = "\x93NUMPY\x01";
    int length = NPY_PREFIX;
    length +=
        sprintf(header + length, "{'descr': '%s', 'fortran_order': False, 'shape': (", block->type);
    for (int d = 0; d < block->dims; d++)
        length += sprintf(header + length, "%" PRId64 ",", block->axes[d].global);
    length += sprintf(header + length, "), }");
    int end = (int)core_round_up(length + 1, NPY_ALIGNMENT);
    memset(header + length, ' ', (size_t)(end - length));
    header[end - 1] = '\n';
    header[NPY_PREFIX - 2] = (char)((end - NPY_PREFIX) % 256);
    header[NPY_PREFIX - 1] = (char)((end - NPY_PREFIX) / 256);
    int error = write_cells(output, 0, header, (size_t)end);
    output->start = (uint64_t)end;
    output->position = 0;
    return error;
}

/* KEY.npy, with each / as %2F and each % as %25. */
static int name_file(const char *directory, const char *key, char path[PATH_MAX])
{
    int length = snprintf(path, PATH_MAX, "%s/", directory);
    for (; *key && length < PATH_MAX - 16; key++)
        length += sprintf(path + length, *key == '/' || *key == '%' ? "%%%02X" : "%c", *key);
    if (*key)
        return core_fail(MPI_ERR_BAD_FILE, "a key is too long for a file in %s", directory);
    snprintf(path + length, (size_t)(PATH_MAX - length), ".npy");
    return 0;
}

/* The file gets its name only when it is whole, also after a power cut. */
static int export_array(struct snapshot_reader *reader, struct state_array array,
                        const char *directory)
{
    char path[PATH_MAX], temporary[PATH_MAX];
    struct state_axis axes[STATE_DIMS_MAX];
    struct state_block whole = *array.blocks;
    for (int d = 0; d < whole.dims; d++)
        axes[d] =
            (struct state_axis){.global = whole.axes[d].global, .count = whole.axes[d].global};
    whole.axes = axes;
    int error = state_array_check(array) ? MPI_ERR_IO : name_file(directory, whole.key, path);
    if (error)
        return error;
    snprintf(temporary, sizeof temporary, "%s/.export-%d", directory, (int)getpid());
    struct output output = {.reader = reader, .file = fopen(temporary, "we"), .path = path};
    if (!output.file)
        return core_fail_errno(errno, "cannot write %s", path);
    error = write_header(&output, &whole);
    if (!error)
        error = state_array_gather(array, &whole,
                                   &(struct state_transfer){read_block, write_cells, &output});
    if (!error && (fflush(output.file) || fsync(fileno(output.file))))
        error = core_fail_errno(errno, "cannot write %s", path);
    if ((fclose(output.file) && !error) || (!error && rename(temporary, path)))
        error = core_fail_errno(errno, "cannot write %s", path);
    if (error) {
        unlink(temporary);
        return error;
    }
    char shape[256];
    core_print_name(stdout, path);
    printf(": version %" PRId64 ", %s\n", reader->summary.version,
           state_block_describe(&whole, shape, sizeof shape));
    return 0;
}

static int export_snapshot(struct snapshot_reader *reader, const struct tool_options *options)
{
    char shapeless[STORE_LABEL_SIZE];
    struct state_table table = {0};
    void *records;
    size_t bytes;
    int error = state_records_read(reader, 0, 1, &records, &bytes, shapeless);
    if (error)
        free(records);
    else
        error = state_table_decode(records, bytes, &table);
    if (!error && table.count == 0)
        error = core_fail(MPI_ERR_NO_SUCH_FILE,
                          "no key of \"%s\" has a shape: see mpipmem_state_shape", options->target);
    if (!error)
        error = backend_check(snapshot_make_directory(options->to), "create", options->to);
    for (size_t i = 0; i < table.count && !error; i += state_table_at(&table, i).count)
        error = export_array(reader, state_table_at(&table, i), options->to);
    if (!error)
        error = backend_check(backend_flush_directory(options->to), "write", options->to);
    if (!error && *shapeless)
        core_warn("keys without a shape, such as \"%s\", are left out", shapeless);
    state_table_free(&table);
    return error;
}

/* Collective. The stores' version goes through a snapshot in the target, as they may lie on many
 * hosts. */
static int export_stores(struct snapshot_inventory *stores, const struct snapshot_owner *set,
                         const struct tool_options *options)
{
    struct snapshot_owner owner = *set;
    struct snapshot_listed written;
    struct snapshot_reader reader = {0};
    snprintf(owner.directory, sizeof owner.directory, "%.3800s/.export-%016" PRIx64 "/series",
             options->to, core_job.started ? core_job.id : core_unique());
    snapshot_owner_seal(&owner);
    int error = snapshot_inventory_write(stores, &owner, CORE_KEEP_ALL, &written);
    if (core_job.rank != 0)
        return error;
    if (!error && !(error = snapshot_reader_open(owner.directory, &written, &reader)))
        error = export_snapshot(&reader, options);
    snapshot_reader_close(&reader);
    CORE_KEEPING_MESSAGE(snapshot_series_prune(owner.directory, 0, true));
    snapshot_series_remove_if_empty(owner.directory);
    return error;
}

static int export_set(const struct tool_found *set, const struct tool_options *options)
{
    struct snapshot_inventory stores;
    struct snapshot_reader reader = {0};
    snapshot_inventory_open(tool_comm(), &options->hints, &set->owner.set, &stores);
    bool by_name = !set->in_use && strcmp(set->owner.set.name, options->target) == 0;
    int error = by_name ? snapshot_inventory_scan_hosts(&stores) : 0;
    int damage = error ? 0 : tool_series_open_newest(set->owner.directory, &reader);
    bool from_stores = !error && tool_series_is_behind(&stores, &reader);
    if (from_stores && (error = snapshot_inventory_elect(&stores)) && reader.locations) {
        if (options->hints.recover == CORE_RECOVER_STRICT)
            core_describe("%s; MPIPMEM_RECOVER=version takes version %" PRId64 " instead",
                          core_message(), reader.summary.version);
        else
            error = from_stores = false;
    }
    if (!error && from_stores)
        error = export_stores(&stores, &set->owner, options);
    else if (!error && !(error = damage) && !reader.locations)
        error = core_fail(MPI_ERR_NO_SUCH_FILE, "state \"%s\" %s", options->target,
                          set->in_use ? "is in use, and has no version on the file system"
                                      : "has no version yet");
    else if (!error && core_job.rank == 0)
        error = export_snapshot(&reader, options);
    snapshot_reader_close(&reader);
    CORE_KEEPING_MESSAGE(snapshot_inventory_close(&stores));
    return error;
}

/* One in the place that the hints name counts before those of other runs in the stores. */
static int choose(const struct tool_series *series, const struct tool_options *options,
                  const struct tool_found **chosen)
{
    for (int near = 1; near >= 0 && !*chosen; near--) {
        for (const struct tool_found *set = series->sets; set < series->sets + series->count;
             set++) {
            if (set->owner.set.kind != STORE_SET_STATE || set->is_near != near)
                continue;
            if (*chosen)
                return core_fail(MPI_ERR_ARG,
                                 "\"%s\" is in the namespaces \"%s\" and \"%s\": choose one with "
                                 "MPIPMEM_NAMESPACE",
                                 options->target, (*chosen)->owner.set.namespace_,
                                 set->owner.set.namespace_);
            *chosen = set;
        }
    }
    if (*chosen)
        return 0;
    return core_fail(MPI_ERR_NO_SUCH_FILE, "there is no state \"%s\" in %s, or under pmem_path=%s",
                     options->target,
                     *options->hints.checkpoint_dir ? options->hints.checkpoint_dir
                                                    : "the working directory",
                     options->hints.path);
}

enum tool_exit tool_export(const struct tool_options *options)
{
    char directory[BACKEND_NAME_MAX];
    struct tool_options own = *options;
    struct tool_series series = {0};
    const struct tool_found *set = NULL;
    int error = options->to && *options->to
                    ? backend_check(backend_canonical(options->to, directory), "find", options->to)
                    : core_fail(MPI_ERR_ARG, "export needs --to DIR");
    own.to = directory;
    tool_progress_title("exporting");
    if (!(error = tool_agree(error)) && !(error = tool_series_find(&own, true, &series)) &&
        !(error = choose(&series, &own, &set)))
        error = export_set(set, &own);
    free(series.sets);
    return core_job.rank == 0 ? tool_report(error) : TOOL_DONE;
}

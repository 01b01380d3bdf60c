/* The hints file: `key = value` lines under `[glob]` sections. */
#ifndef CORE_HINTS_FILE_H
#define CORE_HINTS_FILE_H

/* Takes one line's setting. An error ends the reading, and gets the file's name and line. */
typedef int core_hints_setter(const char *key, const char *value, void *context);

/*
 * Calls `set`, in order, on the lines before the first section and on those of each section that
 * matches `name` as given, its last component or its absolute path. NULL matches no section.
 */
int core_hints_file_read(const char *file, const char *name, core_hints_setter *set, void *context);

#endif

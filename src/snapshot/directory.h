/* What the directories of all kinds of snapshots have in common. */
#ifndef SNAPSHOT_DIRECTORY_H
#define SNAPSHOT_DIRECTORY_H

enum { SNAPSHOT_ENTRY_SIZE = 256 };

/* NAME.versions or, if that would be too long for a file system, a shorter name of its own. */
void snapshot_name_versions(const char *name, char entry[SNAPSHOT_ENTRY_SIZE]);

/*
 * Makes a directory, and any that are missing above it, for their owner alone: a file's own mode
 * says nothing of the directories and access lists that may guard it. Returns as the backend does.
 */
int snapshot_make_directory(const char *directory);

#endif

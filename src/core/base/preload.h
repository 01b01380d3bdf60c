/* Putting a library before all others in the programs that this process executes. */
#ifndef CORE_PRELOAD_H
#define CORE_PRELOAD_H

/*
 * Changes the environment to that end. The library goes last among the preloaded ones, so that a
 * profiler which is preloaded too sees the program's calls first. Returns an error class.
 */
int core_preload(const char *path);

#endif

/* system_paths.h - what a path's text alone says, so that a task need not even note it. */
#ifndef GPUFARM_OBSERVE_SYSTEM_PATHS_H
#define GPUFARM_OBSERVE_SYSTEM_PATHS_H

#include <stdbool.h>

/* The part of the path below a folder of installed Python packages, or NULL. */
const char *gf_find_installed(const char *path);

/* Whether it belongs to the operating system, to Python's standard library or to gpufarm. */
bool gf_is_never_users(const char *path);

#endif

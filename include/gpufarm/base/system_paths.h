/* system_paths.h - paths that their text alone shows not to be the user's. Needs no other module.
 */
#ifndef GPUFARM_SYSTEM_PATHS_H
#define GPUFARM_SYSTEM_PATHS_H

#include <stdbool.h>

/* The part of the path below a folder of installed Python packages, or NULL. */
const char *gf_find_installed(const char *path);

/* Whether it belongs to the operating system, to Python's standard library or to gpufarm. */
bool gf_is_system_path(const char *path);

#endif

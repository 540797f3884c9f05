/* scripts.h - the user's programs, scripts and other files that a command names.
 * Paths are absolute, or relative to the farm's starting directory. Nothing here looks at a file,
 * and a line takes about a microsecond. */
#ifndef GPUFARM_SCRIPTS_H
#define GPUFARM_SCRIPTS_H

#include <stdbool.h>

struct gf_buffer;
struct gf_env;

/* Appends the paths, one to a line, that a command run in 'dir' (or NULL) may use as its program
 * or script. */
void gf_scripts_named(const char *command, const char *dir, struct gf_buffer *paths);

/* What a line says of a word that may be a file. Of two for one file, the higher holds. */
enum gf_use {
    GF_USE_READ = '1',  /* the task will not change it */
    GF_USE_LIKELY_READ, /* by its name or its option's */
    GF_USE_UNKNOWN,
    GF_USE_OUTPUT, /* no input, even if the task leaves it as it is */
    GF_USE_WRITTEN,
    GF_USE_APPENDED,
};

/* Appends a line for each such word: its use, and then its path, which may be a pattern. */
void gf_files_named(const char *command, const char *dir, const struct gf_env *env,
                    struct gf_buffer *paths);

/* What a file's name suggests, where nothing shows who has changed it. */
bool gf_is_named_as_code(const char *path);
bool gf_is_named_as_source(const char *path); /* code or configuration */
bool gf_is_named_as_checkpoint(const char *path);
bool gf_is_named_as_cache(const char *path); /* or as part of an installed package */

#endif

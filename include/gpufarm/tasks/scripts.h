/* scripts.h - the versions of the user's own programs and scripts that a command names.
 * Versions are text, one file to a line: sixteen hex digits, a space and the path, which is
 * absolute or relative to the farm's starting directory. */
#ifndef GPUFARM_SCRIPTS_H
#define GPUFARM_SCRIPTS_H

#include <stdbool.h>

struct gf_buffer;
struct gf_script_cache;
struct stat;

/* A hash of a file's identity, size and times. Once the file has settled, any change alters it. */
uint64_t gf_file_key(const struct stat *file);
bool gf_file_is_settled(const struct stat *file);

/* Remembers hashes by each file's identity, size and times. For one thread at a time. */
struct gf_script_cache *gf_script_cache_create(void);

/* Accepts NULL. */
void gf_script_cache_destroy(struct gf_script_cache *cache);

/* Appends the paths, one to a line, that a command run in 'dir' (or NULL) may use as its program
 * or script. Looks at no file, and takes about a microsecond. */
void gf_scripts_named(const char *command, const char *dir, struct gf_buffer *paths);

/* Appends the versions of those 'paths' that are readable files. */
void gf_scripts_hash(struct gf_script_cache *cache, const char *paths, struct gf_buffer *versions);

/* Appends today's form of 'recorded' to 'current', and the paths that differ, one to a line, to
 * 'changed'. A file that can no longer be read keeps its recorded version. True if any differs. */
bool gf_scripts_compare(struct gf_script_cache *cache, const char *recorded,
                        struct gf_buffer *current, struct gf_buffer *changed);

#endif

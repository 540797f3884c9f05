/* files.h - the user's files: their paths as lists hold them, and their versions.
 * The process's directory is the farm's starting directory, and never changes. */
#ifndef GPUFARM_FILES_H
#define GPUFARM_FILES_H

#include <stdbool.h>
#include <stdint.h>

#include "gpufarm/base/map.h"
#include "gpufarm/tasks/lists.h"

struct gf_files;
struct stat;

/* 'path', as seen from 'dir' (or NULL), in the form that lists hold. The caller frees it. */
char *gf_path_listed(const char *dir, const char *path);

/* Adds the items of an inputs= or outputs=, which may be NULL, in that form. */
void gf_paths_declared(const char *dir, const char *declared, struct gf_strings *paths);

/* Adds, in order, the paths that a file, a folder or a pattern covers; "**" spans folders. Within a
 * folder, hidden files, __pycache__ and run directories are left out. */
void gf_files_covered(const char *pattern, struct gf_strings *paths);

/* Whether they would cover a file with this path. These look at no file. */
bool gf_pattern_covers(const char *pattern, const char *path);
bool gf_any_pattern_covers(const struct gf_strings *patterns, const char *path);

/* Adds, in order, the files that a shell's pattern matches, but for those named as caches. */
void gf_files_matched(const char *pattern, struct gf_strings *paths);

/* Does a job for each index below 'count': in turn, or in many threads if the jobs prove to wait.
 */
typedef void gf_file_job(void *context, size_t index);
void gf_each_file(size_t count, gf_file_job *job, void *context);

/* A hash of a file's identity, size and times. Once the file has settled, any change alters it. */
uint64_t gf_file_key(const struct stat *file);
bool gf_file_is_settled(const struct stat *file);

/* A file as it was last seen. All zero before that. */
struct gf_file {
    uint64_t key;
    uint64_t hash;
    int64_t size;
    int64_t mtime_ns;
    int64_t ctime_ns;
    bool exists;  /* as a regular file */
    bool is_gone; /* certainly, and not just out of reach */
    bool is_hashed;
    bool is_settled;
};

/* More files than this are a data set. */
#define GF_MAX_HASHED_FILES 1000

/* The largest of so many files that is hashed: 0 in a data set. Others go by size and time. */
int64_t gf_hashing_limit(size_t count);

struct gf_version_text {
    char text[GF_VERSION_BYTES];
};

/* By its hash if it has one and is no larger than the limit, and otherwise by size and time. */
struct gf_version_text gf_file_version(const struct gf_file *file, int64_t max_hashed_bytes);

/* A table of files, for one thread. It reads a file again only when that may have changed. */
struct gf_files *gf_files_create(void);
void gf_files_destroy(struct gf_files *files); /* accepts NULL */

/* Lets the table share hashes with other processes, through a file of this size, at first zeroed.
 * One that cannot be opened only costs time. */
#define GF_SHARED_HASHES_BYTES (1 << 20)
void gf_files_share_hashes(struct gf_files *files, const char *path);

/* Asks for the next look to include a path, and returns its number, which counts from 1. */
uint32_t gf_files_want(struct gf_files *files, const char *path, int64_t max_hashed_bytes);

/* Looks at each wanted file once. */
void gf_files_look(struct gf_files *files);

/* The pointer to a file lasts until another is wanted. */
const struct gf_file *gf_files_get(const struct gf_files *files, uint32_t number);
const struct gf_file *gf_files_find(struct gf_files *files, const char *path);
const struct gf_strings *gf_files_paths(const struct gf_files *files);

/* Looks at these files, and adds those that exist to 'list'. */
void gf_files_list(struct gf_files *files, const struct gf_strings *paths, int64_t max_hashed_bytes,
                   struct gf_buffer *list);

#endif

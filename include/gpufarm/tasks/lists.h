/* lists.h - the text in which attempts record files and packages.
 *
 * A list has lines of the form "VERSION PATH". A path is relative to the farm's starting directory,
 * unless the file is outside it. A package has its name for a path. What many tasks may share is
 * recorded once, as a set, and stands in their lists as "set DIGEST". Sets hold no sets. */
#ifndef GPUFARM_LISTS_H
#define GPUFARM_LISTS_H

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

struct gf_buffer;

/* A file's version is sixteen hex digits, the hash of its contents; or "SIZE@NANOSECONDS", its size
 * and time; or one of the following. Only those that start with a digit or a letter are versions
 * that a result was made from. */
#define GF_VERSION_LOST "0000000000000000" /* it changed before the worker had seen it */
#define GF_VERSION_PATTERN "*"             /* every file that the path covers is in the list */
#define GF_VERSION_LISTING "/"             /* likewise what it matches, by the task's own choice */
#define GF_VERSION_OWN "-"      /* no input, though inputs= covers it: the task wrote it */
#define GF_VERSION_MADE "="     /* no input, though the line suggests one: the task created it */
#define GF_VERSION_APPENDED "+" /* no input: the task appended to it */

/* Before a version: the file has been tidied away, and counts again only if it comes back. */
#define GF_VERSION_TIDIED '~'

/* Before a version: the file changed while the task ran. That was an edit, unless a task has ever
 * been seen to create the file. */
#define GF_VERSION_SUSPECT '?'

#define GF_VERSION_BYTES 64

struct gf_list_line {
    char version[GF_VERSION_BYTES];
    char path[PATH_MAX];
    uint64_t set; /* the digest that it names instead, or 0 */
};

/* Reads a line and moves past it. False at the end, or for a NULL list. Skips malformed lines. */
bool gf_list_next(const char **list, struct gf_list_line *line);

/* Leaves out a path that holds a newline. */
void gf_list_add(struct gf_buffer *list, const char *version, const char *path);

/* Adds 'lines' to 'list': a few as they are, and more as a set, whose digest it returns (or 0). */
uint64_t gf_list_share(struct gf_buffer *list, const struct gf_buffer *lines);

#endif

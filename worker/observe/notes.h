/* notes.h - the memory in which a task's processes note the files that they use.
 *
 * Any number of them add to it at once, without a lock or a system call, so a process may fork,
 * close its descriptors or be killed at any moment. It is sparse, and zero is empty. */
#ifndef GPUFARM_OBSERVE_NOTES_H
#define GPUFARM_OBSERVE_NOTES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define GF_NOTES_BYTES (256 << 20)

struct gf_notes;
struct stat;

enum gf_note_kind {
    GF_NOTE_UNFINISHED,
    GF_NOTE_MODULE, /* of an installed package, without size, time or inode */
    GF_NOTE_READ,
    GF_NOTE_RUN,    /* a compiled program */
    GF_NOTE_UPDATE, /* opened to read and write, so it may or may not have changed */
    GF_NOTE_APPEND,
    GF_NOTE_WRITE,
    GF_NOTE_REMOVE,
    GF_NOTE_REPLACE,     /* a recent file is about to be written; with its sample */
    GF_NOTE_MOVE_FOLDER, /* the path is the new one, a newline and the old one */
    GF_NOTE_LIST_FOLDER,
    GF_NOTE_CACHE_FOLDER,
    GF_NOTE_TEMPORARY_FOLDER,
};

struct gf_facts {
    int64_t size;
    int64_t mtime_ns;
    uint64_t inode;  /* mixed with the device */
    uint64_t sample; /* or 0 */
};

struct gf_note {
    uint32_t bytes; /* to the next note */
    _Atomic uint32_t kind;
    struct gf_facts file;
    char path[]; /* absolute */
};

struct gf_facts gf_facts_of(const struct stat *file);

/* Opens a file for reading, past the library's own open(). */
int gf_open_unnoted(int dir_fd, const char *path);

/* A hash of a file's size and of its first and last 64 KiB, or 0 if it cannot be read. */
uint64_t gf_sample_file(const char *path, int64_t size);

/* Maps the notes in a file of GF_NOTES_BYTES, or private ones if 'fd' is -1. NULL on failure. */
struct gf_notes *gf_notes_map(int fd);
void gf_notes_unmap(struct gf_notes *notes);

/* True only the first time that any process asks about this use of this path. */
bool gf_notes_claim(struct gf_notes *notes, enum gf_note_kind kind, const char *path);

/* When room runs short, reads are left out first. */
void gf_notes_add(struct gf_notes *notes, enum gf_note_kind kind, const char *path,
                  struct gf_facts file);
void gf_notes_add_all(struct gf_notes *notes, const struct gf_notes *others);

/* The finished note that follows 'note', or the first if that is NULL; NULL at the end. */
const struct gf_note *gf_notes_next(const struct gf_notes *notes, const struct gf_note *note);

/* The bytes in use in the notes that this file holds, which is quicker to ask than to map them. */
size_t gf_notes_file_size(int fd);

#endif

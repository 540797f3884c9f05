/* handover.h - which programs are given the library, and how.
 *
 * The library takes itself out of the environment of a process as it starts. So whoever starts a
 * program, the worker or the library, decides anew whether to put it in. It never reaches a user's
 * compiled program or a container. Nothing here allocates, so all of it can follow a vfork. */
#ifndef GPUFARM_OBSERVE_HANDOVER_H
#define GPUFARM_OBSERVE_HANDOVER_H

#include <stdbool.h>
#include <stddef.h>

/* An address is this and "LIBRARY:NOTES:NAME": two of the worker's descriptors as paths in /proc,
 * and the name of the second one's file. With no notes, a process keeps its own, and LIBRARY is a
 * descriptor for it to close. */
#define GF_ADDRESS_PREFIX "GPUFARM_TRACE="
#define GF_ADDRESS_BYTES 160

#define GF_PRELOAD_PREFIX "LD_PRELOAD="

struct gf_program {
    bool is_compiled;
    bool takes_library;
};

/* Reads the start of the file. All is false if there is none. */
struct gf_program gf_program_examine(int dir_fd, const char *path);

/* Whether it only starts other programs, so that the files which it opens are not the task's. */
bool gf_is_launcher(const char *name);

/* Whether a word is in a list that spaces separate. */
bool gf_has_word(const char *list, const char *word, size_t length);

/* Copies the path of the notes. False if the address is of another host, or of an ended task. */
bool gf_address_find_notes(const char *address, char path[GF_ADDRESS_BYTES]);

/* Returns a copy of 'envp' that hands the library on, made in 'room', which has the given size and
 * is aligned for pointers. It borrows the strings. */
size_t gf_handover_bytes(char *const *envp);
char **gf_handover_write(char *const *envp, const char *address, void *room);

/* Undoes that in place, and copies the address. False if there is none. */
bool gf_handover_take(char **envp, char address[GF_ADDRESS_BYTES]);

#endif

/* handover.h - which programs are given the library, and how.
 *
 * The library takes itself out of the environment of a process as it starts. So whoever starts a
 * program, the worker or the library, decides anew whether to put it in. Only interpreters, file
 * tools and launchers get it. Nothing here allocates, so all of it can follow a vfork. */
#ifndef GPUFARM_OBSERVE_HANDOVER_H
#define GPUFARM_OBSERVE_HANDOVER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* An address is this and "LIBRARY:NOTES:NAME": two of the worker's descriptors as paths in /proc,
 * and the name of the second one's file, which ends in "-" and gf_own_loader in hexadecimal. With
 * LIBRARY alone, a process keeps notes of its own, and closes that descriptor. */
#define GF_ADDRESS_PREFIX "GPUFARM_TRACE="
#define GF_ADDRESS_BYTES 160

#define GF_PRELOAD_PREFIX "LD_PRELOAD="

struct gf_program {
    bool is_compiled;
    bool takes_library;
};

/* Identifies the file of this process's dynamic loader. A program with another one, as in a
 * container, has another C library, in which ours might not load. */
uint64_t gf_own_loader(void);
uint64_t gf_address_loader(const char *address);

/* Reads the start of the file. All is false if there is none. */
struct gf_program gf_program_examine(int dir_fd, const char *path, char *const *argv,
                                     uint64_t loader);

/* Whether the files that it opens are the task's. Other programs only hand the library on. */
bool gf_is_traced_program(const char *name);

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

/* direct.h - what bash would make of a line that is one simple command, worked out without it. */
#ifndef GPUFARM_DIRECT_H
#define GPUFARM_DIRECT_H

#include "gpufarm/base/alloc.h"
#include "gpufarm/base/buffer.h"
#include "gpufarm/tasks/words.h"

struct gf_env;
struct gf_spawn;
struct gf_spawner;

#define GF_STREAMS 3

/* Stream 'fd' becomes the file 'path', opened with 'flags', or else a copy of stream 'source'. */
struct gf_redirection {
    int fd;
    const char *path;
    int flags;
    int source;
};

/* Zero is empty. Each reading reuses the storage and borrows strings from the environment. */
struct gf_line {
    GF_ARRAY(const char *) argv; /* followed by NULL */
    GF_ARRAY(const char *) envp; /* likewise; with the line's assignments, without _ and PWD */
    GF_ARRAY(struct gf_redirection) redirections;

    struct gf_words words;
    struct gf_arena texts;
    struct gf_buffer scratch;
};

/* Touches no file. Returns NULL, or why the line needs bash. */
const char *gf_line_read(struct gf_line *line, const char *command, const struct gf_env *env);
void gf_line_free(struct gf_line *line);

/* All that a process needs to become the task. */
struct gf_direct {
    const char *path;
    const char *const *argv;
    const char *const *envp;
    int dir_fd; /* or AT_FDCWD */
    int streams[GF_STREAMS];
};

/* Finds the program and opens the directory and the redirections; opening them again later does no
 * harm. Returns NULL, or why the line needs bash. 'direct' lasts until gf_spawner_close. */
const char *gf_spawner_open(struct gf_spawner *spawner, const struct gf_spawn *spawn,
                            struct gf_direct *direct);
void gf_spawner_close(struct gf_spawner *spawner);

#endif

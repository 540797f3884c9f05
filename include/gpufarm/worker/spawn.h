/* spawn.h - starts a task's command as bash would, without bash where that makes no difference. */
#ifndef GPUFARM_SPAWN_H
#define GPUFARM_SPAWN_H

#include <sys/types.h>

struct gf_env;
struct gf_error;
struct gf_intent;
struct gf_spawner;
struct gf_trace;

struct gf_spawn {
    const char *command; /* of any length */
    const char *dir;     /* or NULL */
    const struct gf_env *env;
    int output_fd;                  /* becomes stdout and stderr; stdin is /dev/null */
    const struct gf_intent *intent; /* the latest that was read; NULL hides failures as bash does */
    struct gf_trace *trace;         /* to be filled by the task; or NULL */
};

/* Holds what can be reused from one start to the next, until the process ends. For one thread, in a
 * process that keeps its directory, its signal handlers and the tasks' PWD as they were at the
 * first start. */
struct gf_spawner *gf_spawner_create(void);

/* The child leads a process group of its own, has default signal handling and inherits the caller's
 * CPU and memory binding. It is killed if the calling thread dies. A bad command or directory is
 * the child's failure, explained in its output. Returns its pid, or -1 with 'err' filled when no
 * process could be made. */
pid_t gf_spawn(struct gf_spawner *spawner, const struct gf_spawn *spawn, struct gf_error *err);

/* Why the latest child could not run its command, or NULL. Lasts until the next start. */
const char *gf_spawner_failure(const struct gf_spawner *spawner);

#endif

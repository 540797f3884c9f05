/* warm.h - starts Python tasks by forking an interpreter that has already imported their modules.
 *
 * The agent keeps a pool of such servers. Given a socket, a server forks a guard, which forks a
 * worker, which forks the task's interpreter. Guard and worker then run the usual program, as
 *     gf-worker --warm-guard WORKER_PID
 *     gf-worker --warm-worker TASK_PID
 * and the task sleeps until gf_warm_release wakes it through the worker's GF_WARM_LINK. */
#ifndef GPUFARM_WARM_H
#define GPUFARM_WARM_H

#include <stdbool.h>
#include <sys/types.h>

struct gf_buffer;
struct gf_env;
struct gf_error;
struct gf_spawn;
struct gf_spawner;
struct gf_warm_pool;

#define GF_WARM_LINK 4

/* Returns 0 when 'modules' is a comma-separated list of module names, or -1 with 'err' filled. */
int gf_warm_check_modules(const char *modules, struct gf_error *err);

/* Borrows its arguments. Its servers die with the calling thread, and make 'epoll_fd' readable when
 * gf_warm_pool_update has work. No call on a pool blocks. */
struct gf_warm_pool *gf_warm_pool_create(const char *modules, int epoll_fd);

/* Tasks that have started are not affected. */
void gf_warm_pool_destroy(struct gf_warm_pool *pool);

/* Returns true when a server had news, so that waiting tasks should ask again. */
bool gf_warm_pool_update(struct gf_warm_pool *pool);

struct gf_warm_task {
    const char *command;
    const char *dir; /* or NULL */
    const struct gf_env *env;
    const char *cpus; /* a list such as "0-3", as is the next */
    const char *numa_nodes;
    int tasks_at_once; /* on this rank, each of which may need a server of its own */
};

/* With neither member set, the task's server is still importing. */
struct gf_warm_answer {
    int socket;              /* to a new worker for this one task, for the caller to close; or -1 */
    const char *cold_reason; /* valid until the next call on the pool; or NULL */
};

struct gf_warm_answer gf_warm_pool_ask(struct gf_warm_pool *pool, const struct gf_warm_task *task);

/* In a warm worker, in place of gf_spawn: sends 'child' its task and lets it run. When that could
 * differ from a cold start, reaps it, fills 'cold_reason' and returns false. */
bool gf_warm_release(struct gf_spawner *spawner, const struct gf_spawn *spawn, pid_t child,
                     struct gf_buffer *cold_reason);

#endif

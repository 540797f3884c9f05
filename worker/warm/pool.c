/* The agent's servers: finds the one that matches a task, or starts it. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "gpufarm/base/error.h"
#include "gpufarm/base/system.h"
#include "gpufarm/base/text.h"
#include "key.h"

#define MAX_MESSAGE_BYTES 200000

/* A server that refused its tasks is remembered, so that the imports are not tried again. */
#define MAX_REMEMBERED 256

/* Beyond one for each running task, for tasks with other start-up settings. */
#define SPARE_SERVERS 6
#define REUSE_BONUS 8

/* After a script, unlike a module, Python flushes its streams. With -c that is up to the server. */
static const char run_first_argument[] =
    "import sys\nwith open(sys.argv[1]) as file: start = file.read()\nexec(start)";

static const char died[] = "the preloaded interpreter died";

struct server {
    int socket; /* -1 once it has stopped */
    pid_t pid;
    bool ready;
    bool used;
    char *refusal;
    bool refuses_once; /* it died in service, and the next task may start another */
    uint64_t last_use;
    struct gf_key key; /* of the task that it was started for */
    struct gf_map depends_on;
};

struct gf_warm_pool {
    const char *modules;
    int limit;
    int epoll_fd;
    uint64_t uses;
    GF_ARRAY(struct server) servers;
    GF_ARRAY(pid_t) unreaped;
    struct gf_error reason;

    /* The task that is being asked for. */
    struct gf_line line;
    struct gf_python_line python;
    struct gf_key key;
    struct gf_buffer target;
};

int gf_warm_check_modules(const char *modules, struct gf_error *err)
{
    for (const char *at = modules;; at++) {
        size_t length = gf_name_length(at);

        at += length;
        if (!length || !strchr(".,", *at))
            return gf_fail(err, "'%s' is not a list of Python modules, such as torch,torchvision",
                           modules);
        if (!*at)
            return 0;
    }
}

struct gf_warm_pool *gf_warm_pool_create(const char *modules, int epoll_fd)
{
    struct gf_warm_pool *pool = gf_alloc(1, sizeof *pool);

    pool->modules = modules;
    pool->epoll_fd = epoll_fd;
    return pool;
}

/* A server that is still importing is killed. A ready one first serves what it has been sent. */
static void stop(struct gf_warm_pool *pool, struct server *server)
{
    if (server->socket < 0)
        return;
    if (!server->ready && waitpid(server->pid, NULL, WNOHANG) == 0)
        kill(-server->pid, SIGKILL);
    epoll_ctl(pool->epoll_fd, EPOLL_CTL_DEL, server->socket, NULL);
    close(server->socket);
    server->socket = -1;
    GF_PUSH(pool->unreaped, server->pid);
}

static void forget(struct gf_warm_pool *pool, struct server *server)
{
    stop(pool, server);
    free(server->refusal);
    free(server->key.traits.items);
    gf_map_free(&server->depends_on);
    *server = pool->servers.items[--pool->servers.count];
}

void gf_warm_pool_destroy(struct gf_warm_pool *pool)
{
    while (pool->servers.count)
        forget(pool, &pool->servers.items[pool->servers.count - 1]);
    gf_line_free(&pool->line);
    gf_buffer_free(&pool->target);
    free(pool->key.traits.items);
    free(pool->servers.items);
    free(pool->unreaped.items);
    free(pool);
}

static bool hear(struct gf_warm_pool *pool, struct server *server, char *message)
{
    ssize_t size = recv(server->socket, message, MAX_MESSAGE_BYTES, MSG_DONTWAIT);

    if (size < 0 && errno == EAGAIN)
        return false;
    if (size > 0 && server->ready) {
        forget(pool, server);
        return true;
    }
    message[GF_MAX(size, 0)] = '\0';
    for (char *name = strchr(message, '\0') + 1; name < message + size; name += strlen(name) + 1)
        gf_map_put(&server->depends_on, gf_hash_text(name, 0), 1);
    if (size <= 0 || *message) {
        server->refusal = gf_strdup(*message ? message : died);
        server->refuses_once = server->ready;
        server->ready = size > 0;
        stop(pool, server);
    }
    server->ready = true;
    return true;
}

bool gf_warm_pool_update(struct gf_warm_pool *pool)
{
    GF_AUTO_FREE char *message = gf_realloc(NULL, MAX_MESSAGE_BYTES + 1);
    bool heard = false;

    for (size_t i = pool->servers.count; i-- > 0;) {
        if (pool->servers.items[i].socket >= 0)
            heard |= hear(pool, &pool->servers.items[i], message);
    }
    for (size_t i = pool->unreaped.count; i-- > 0;) {
        if (waitpid(pool->unreaped.items[i], NULL, WNOHANG) != 0)
            pool->unreaped.items[i] = pool->unreaped.items[--pool->unreaped.count];
    }
    return heard;
}

/* Until a server has said what its imports depend on, every task that might match waits for it. */
static struct server *find(struct gf_warm_pool *pool)
{
    struct server *found = NULL;

    for (size_t i = 0; i < pool->servers.count; i++) {
        struct server *server = &pool->servers.items[i];

        if (gf_key_digest(&pool->key, &server->depends_on) !=
            gf_key_digest(&server->key, &server->depends_on))
            continue;
        if (server->ready)
            return server;
        found = server;
    }
    return found;
}

static void add_word(struct gf_buffer *command, const char *word)
{
    gf_add_quoted(command, word);
    gf_buffer_add_char(command, ' ');
}

static void add_helper(struct gf_buffer *command, const char *name)
{
    GF_AUTO_FREE char *path = gf_helper_path(name);

    add_word(command, path);
}

static pid_t launch(struct gf_warm_pool *pool, const struct gf_warm_task *task, int socket)
{
    GF_AUTO_BUFFER(command);
    GF_AUTO_FREE char *program = gf_helper_path("gf-preload");
    GF_AUTO_FREE char *library = gf_helper_path("gf-interpose.so");

    for (size_t i = 0; i < pool->python.flags_end; i++)
        add_word(&command, pool->line.argv.items[i]);
    gf_buffer_add_text(&command, pool->python.unbuffered ? "-u " : "");
    add_word(&command, "-c");
    add_word(&command, run_first_argument);
    add_helper(&command, "gpufarm_warm/start.py");
    add_helper(&command, "gf-worker");
    add_word(&command, pool->modules);
    add_word(&command, pool->target.data);

    const char *argv[] = {program,   task->cpus, task->numa_nodes, library, command.data,
                          task->dir, NULL};

    return gf_start_program(argv, (char *const *)pool->line.envp.items, (int[]){-1, -1, -1, socket},
                            GF_CONTROL_FD + 1, &pool->reason);
}

/* Of the running servers, or of the stopped ones. A server that is still importing is left out. */
static struct server *least_used(struct gf_warm_pool *pool, bool running)
{
    struct server *found = NULL;
    uint64_t last_use = UINT64_MAX;

    for (size_t i = 0; i < pool->servers.count; i++) {
        struct server *server = &pool->servers.items[i];

        if (server->ready && (server->socket >= 0) == running && server->last_use < last_use) {
            found = server;
            last_use = server->last_use;
        }
    }
    return found;
}

static bool make_room(struct gf_warm_pool *pool)
{
    int running = 0;

    for (size_t i = 0; i < pool->servers.count; i++)
        running += pool->servers.items[i].socket >= 0;

    bool full = running >= pool->limit;
    struct server *victim = least_used(pool, full);

    if (victim && (full || pool->servers.count - running >= MAX_REMEMBERED))
        forget(pool, victim);
    return victim || !full;
}

/* Starts a server for the task. Returns NULL, or why it could not. */
static const char *start(struct gf_warm_pool *pool, const struct gf_warm_task *task)
{
    int ends[2];

    if (!make_room(pool))
        return "too many interpreters with other settings are being preloaded";
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return strerror(errno);

    pid_t pid = launch(pool, task, ends[1]);

    close(ends[1]);
    if (pid < 0) {
        close(ends[0]);
        return pool->reason.text;
    }
    fcntl(ends[0], F_SETFL, O_NONBLOCK);
    epoll_ctl(pool->epoll_fd, EPOLL_CTL_ADD, ends[0], &(struct epoll_event){.events = EPOLLIN});
    GF_PUSH(
        pool->servers,
        (struct server){.socket = ends[0], .pid = pid, .last_use = ++pool->uses, .key = pool->key});
    pool->key = (struct gf_key){0};
    return NULL;
}

static struct gf_warm_answer use(struct gf_warm_pool *pool, struct server *server)
{
    struct gf_warm_answer answer = {.socket = -1};
    int ends[2];

    /* Tasks that each have settings of their own must not push out a server that gets reused. */
    server->last_use = ++pool->uses + (server->used ? REUSE_BONUS * pool->limit : 0);
    server->used = true;
    if (server->refusal) {
        answer.cold_reason = server->refuses_once ? died : server->refusal;
        if (server->refuses_once)
            forget(pool, server);
    } else if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0) {
        answer.cold_reason = strerror(errno);
    } else if (gf_send_with_fds(server->socket, &pool->target, &ends[1], 1) < 0) {
        answer.cold_reason = errno == EAGAIN ? "the preloaded interpreter is not answering" : died;
        close(ends[0]);
        close(ends[1]);
        if (answer.cold_reason == died)
            forget(pool, server);
    } else {
        answer.socket = ends[0];
        close(ends[1]);
    }
    return answer;
}

struct gf_warm_answer gf_warm_pool_ask(struct gf_warm_pool *pool, const struct gf_warm_task *task)
{
    struct gf_warm_answer answer = {-1, gf_line_read(&pool->line, task->command, task->env)};

    if (!answer.cold_reason)
        answer.cold_reason = gf_python_line_read(pool->line.argv.items, &pool->python);
    if (answer.cold_reason)
        return answer;
    pool->limit = GF_MAX(pool->limit, task->tasks_at_once + SPARE_SERVERS);
    gf_buffer_clear(&pool->target);
    gf_buffer_printf(&pool->target, "%c%s", pool->python.is_module ? 'm' : 's',
                     pool->python.target);
    gf_key_make(&pool->key, task, &pool->line, &pool->python);

    struct server *server = find(pool);

    if (server && server->ready)
        return use(pool, server);
    if (!server)
        answer.cold_reason = start(pool, task);
    return answer;
}

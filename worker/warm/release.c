/* The worker's side of a warm start. */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "gpufarm/base/clock.h"
#include "gpufarm/base/system.h"
#include "gpufarm/worker/direct.h"
#include "gpufarm/worker/spawn.h"
#include "gpufarm/worker/trace.h"
#include "gpufarm/worker/warm.h"
#include "wire.h"

/* For the child to look at each preloaded file, on a file system that may be struggling. */
#define PATIENCE_US (60 * GF_SECOND)
#define MAX_REASON_BYTES 1024

static const char lost[] = "the preloaded interpreter died or did not answer";

static void describe(const struct gf_direct *direct, const struct gf_python_line *python,
                     struct gf_buffer *order)
{
    size_t argc = 0;

    while (direct->argv[argc])
        argc++;
    gf_add_string(order, direct->path);
    gf_buffer_printf(order, "%zu%c%zu%c", argc, '\0', argc - python->first_argument, '\0');
    for (const char *const *word = direct->argv; *word; word++)
        gf_add_string(order, *word);
    for (const char *const *entry = direct->envp; *entry; entry++)
        gf_add_string(order, *entry);
}

static const char *send_order(const struct gf_spawn *spawn, const struct gf_direct *direct)
{
    struct gf_python_line python;
    GF_AUTO_BUFFER(order);
    const char *reason = gf_python_line_read(direct->argv, &python);

    if (reason)
        return reason;

    GF_AUTO_CLOSE int dir = openat(direct->dir_fd, ".", O_PATH | O_CLOEXEC);
    int fds[] = {direct->streams[0], direct->streams[1], direct->streams[2], dir};

    gf_add_string(&order, spawn->trace ? gf_trace_open(spawn->trace, spawn->dir) : "");
    describe(direct, &python, &order);
    if (gf_send_with_fds(GF_WARM_LINK, &order, fds, GF_COUNT(fds)) != (ssize_t)order.length)
        return lost;
    shutdown(GF_WARM_LINK, SHUT_WR);
    return NULL;
}

bool gf_warm_release(struct gf_spawner *spawner, const struct gf_spawn *spawn, pid_t child,
                     struct gf_buffer *cold_reason)
{
    struct pollfd answer = {.fd = GF_WARM_LINK, .events = POLLIN};
    char verdict[MAX_REASON_BYTES] = "";
    struct gf_direct direct;
    const char *reason = gf_spawner_open(spawner, spawn, &direct);

    if (!reason)
        reason = send_order(spawn, &direct);
    gf_spawner_close(spawner);
    if (!reason)
        reason = gf_poll(&answer, 1, PATIENCE_US) > 0 &&
                         read(GF_WARM_LINK, verdict, sizeof verdict - 1) > 0
                     ? verdict
                     : lost;
    if (*reason) {
        gf_buffer_add_text(cold_reason, reason);
        kill(child, SIGKILL);
        waitpid(child, NULL, 0);
    }
    close(GF_WARM_LINK);
    return !*reason;
}

/* A TCP port for a worker's tasks, so that neighbouring trainings do not meet. */
#include <netinet/in.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "gpufarm/base/system.h"
#include "gpufarm/worker/worker.h"

/* Below the ports that the kernel hands out, and below PyTorch's default of 29500. */
#define FIRST_PORT 20000
#define PORTS 9000

static int bound_socket(const void *address, socklen_t size)
{
    int fd = socket(((const struct sockaddr *)address)->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);

    if (fd >= 0 && bind(fd, address, size) < 0) {
        close(fd);
        return -1;
    }
    return fd;
}

/* The claim is an abstract socket name: it leaves the port free, and dies with its holder. */
int gf_claim_port(void)
{
    for (int i = 0; i < PORTS; i++) {
        int port = FIRST_PORT + (getpid() + i) % PORTS;
        struct sockaddr_un name = {.sun_family = AF_UNIX};
        struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(port)};

        snprintf(name.sun_path + 1, sizeof name.sun_path - 1, "gpufarm-port-%d", port);

        int claim = bound_socket(&name, sizeof name);
        GF_AUTO_CLOSE int probe = claim < 0 ? -1 : bound_socket(&address, sizeof address);

        if (probe >= 0)
            return port;
        if (claim >= 0)
            close(claim);
    }
    return -1;
}

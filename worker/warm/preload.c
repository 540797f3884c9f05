/* gf-preload CPUS NUMA_NODES LIBRARY COMMAND [DIR] - becomes a warm-start server.
 * Does for the agent what could block, and starts Python just as a worker would start a task. */
#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "gpufarm/base/env.h"
#include "gpufarm/base/error.h"
#include "gpufarm/base/set.h"
#include "gpufarm/base/system.h"
#include "gpufarm/node/topology.h"
#include "gpufarm/worker/direct.h"
#include "gpufarm/worker/spawn.h"
#include "gpufarm/worker/trace.h"
#include "wire.h"

static _Noreturn void refuse(const char *reason)
{
    gf_write_all(GF_CONTROL_FD, reason, strlen(reason) + 1);
    _exit(EXIT_FAILURE);
}

/* A wrapper may do anything at each start. Those of pyenv and asdf only choose a version. */
static bool is_wrapper(const char *path)
{
    char magic[SELFMAG];
    int fd = open(path, O_RDONLY | O_CLOEXEC);

    return read(fd, magic, SELFMAG) == SELFMAG && memcmp(magic, ELFMAG, SELFMAG) != 0 &&
           !strstr(path, "/shims/");
}

static void open_memory_file(int target)
{
    int fd = memfd_create("preload", 0);

    if (fd != target && (dup2(fd, target) < 0 || close(fd) < 0))
        refuse(strerror(errno));
}

static void interpose(struct gf_env *env, const char *library)
{
    const char *others = gf_env_get(env, "LD_PRELOAD");
    GF_AUTO_FREE char *all = gf_format("%s%s%s", library, others ? ":" : "", others ? others : "");

    if (!strpbrk(library, " :") && access(library, R_OK) == 0)
        gf_env_set(env, "LD_PRELOAD", all);
}

static _Noreturn void run_python(const struct gf_direct *direct, const char *library)
{
    struct gf_env env;
    int home = open(".", O_PATH | O_CLOEXEC);

    if (direct->dir_fd != AT_FDCWD && fchdir(direct->dir_fd) < 0)
        refuse(strerror(errno));
    if (dup2(home, GF_HOME_FD) < 0 || fcntl(GF_HOME_FD, F_SETFD, 0) < 0)
        refuse(strerror(errno));
    if (is_wrapper(direct->path))
        refuse("its python is a wrapper script");
    open_memory_file(STDOUT_FILENO);
    open_memory_file(STDERR_FILENO);
    open_memory_file(GF_ENVIRONMENT_FD);
    for (const char *const *entry = direct->envp; *entry; entry++)
        gf_write_all(GF_ENVIRONMENT_FD, *entry, strlen(*entry) + 1);
    gf_env_init(&env, (char *const *)direct->envp);
    interpose(&env, library);
    execve(direct->path, (char *const *)direct->argv,
           gf_trace_server_environment(gf_trace_create(), direct->path, env.entries.items));
    refuse("its python cannot be run");
}

int main(int argc, char **argv)
{
    struct gf_set cpus = {0}, numa_nodes = {0};
    struct gf_direct direct;
    struct gf_error err;
    struct gf_env env;

    if (argc < 5) {
        gf_say("this program is for gpufarm's own use");
        return EXIT_FAILURE;
    }
    prctl(PR_SET_PDEATHSIG,
          SIGPWR); /* which ends an import; a ready server sees its socket close */
    gf_set_parse(argv[1], &cpus);
    gf_set_parse(argv[2], &numa_nodes);
    if (gf_bind(&cpus, &numa_nodes, &err) < 0)
        refuse(err.text);
    gf_env_init(&env, environ);

    struct gf_spawn spawn = {argv[4], argv[5], &env, STDOUT_FILENO, NULL, NULL};
    const char *reason = gf_spawner_open(gf_spawner_create(), &spawn, &direct);

    if (reason)
        refuse(reason);
    run_python(&direct, argv[3]);
}

/* The least that running N commands can cost: floor SLOTS N [--stdout FILE] PROGRAM [ARGUMENT]...
 * Each slot is a process, bound to a CPU of its own, that does nothing but spawn and wait. */
#include <fcntl.h>
#include <sched.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static void bind_to_nth_cpu(long nth)
{
    cpu_set_t allowed, chosen;

    sched_getaffinity(0, sizeof allowed, &allowed);
    nth %= CPU_COUNT(&allowed);
    CPU_ZERO(&chosen);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &allowed) && nth-- == 0)
            CPU_SET(cpu, &chosen);
    sched_setaffinity(0, sizeof chosen, &chosen);
}

static int run(long count, char **argv)
{
    posix_spawn_file_actions_t actions;
    int status = 0;
    pid_t pid;

    posix_spawn_file_actions_init(&actions);
    if (strcmp(argv[0], "--stdout") == 0) {
        posix_spawn_file_actions_addopen(&actions, 1, argv[1], O_WRONLY | O_CREAT | O_TRUNC, 0666);
        argv += 2;
    }
    while (count-- > 0 && status == 0)
        if (posix_spawn(&pid, argv[0], &actions, NULL, argv, environ) ||
            waitpid(pid, &status, 0) < 0)
            status = 1;
    posix_spawn_file_actions_destroy(&actions);
    return status != 0;
}

int main(int argc, char **argv)
{
    long slots = argc > 3 ? strtol(argv[1], NULL, 10) : 0;
    int failed = slots < 1, status;

    for (long slot = 0; slot < slots; slot++) {
        if (fork() == 0) {
            bind_to_nth_cpu(slot);
            return run(strtol(argv[2], NULL, 10) / slots, argv + 3);
        }
    }
    while (wait(&status) > 0)
        failed |= status != 0;
    return failed;
}

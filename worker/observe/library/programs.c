/* The C library's ways to start a program. Each notes it, and hands the library on. */
#include <alloca.h>
#include <fcntl.h>
#include <limits.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "library.h"

/* A larger environment or command might not fit on the stack. */
#define MAX_HANDOVER_BYTES 65536

/* Arguments that end so are taken to be run by a program that is not traced, as in Rscript fit.R */
static const char script_suffixes[] = ".R .r .csh .jar .jl .js .lua .m .pl .py .rb .sh .tcl";

/* Found at the start, because dlsym is not safe after a vfork. */
static __typeof__(&execve) next_execve, next_execvpe;

__attribute__((constructor)) static void find_next(void)
{
    next_execve = GF_NEXT(execve);
    next_execvpe = GF_NEXT(execvpe);
}

static void note_scripts(char *const *argv)
{
    while (argv && *argv && *++argv) {
        const char *suffix = strrchr(*argv, '.');

        if (suffix && gf_has_word(script_suffixes, suffix, strlen(suffix)))
            gf_note_use(GF_NOTE_READ, AT_FDCWD, *argv, -1);
    }
}

/* Returns 'name' itself, or the file in 'path' that execvp would choose, or "". */
static const char *search(const char *name, char path[PATH_MAX])
{
    const char *folders = gf_own_address() ? getenv("PATH") : NULL;

    if (strchr(name, '/') || !gf_own_address())
        return name;
    for (folders = folders ? folders : "/bin:/usr/bin";; folders++) {
        size_t length = strcspn(folders, ":");

        if (length + strlen(name) + 2 <= PATH_MAX) {
            stpcpy(stpcpy(mempcpy(path, folders, length), length ? "/" : ""), name);
            if (access(path, X_OK) == 0)
                return path;
        }
        if (!*(folders += length))
            return "";
    }
}

/* Returns the bytes that handing the library to this program takes, or 0 if it is not to get it. */
static size_t prepare(const char *path, char *const *argv, char *const *envp)
{
    char notes[GF_ADDRESS_BYTES];

    if (!next_execve)
        find_next();
    if (!gf_own_address() || !envp || access(path, X_OK) < 0)
        return 0;

    struct gf_program program =
        gf_program_examine(AT_FDCWD, path, argv, gf_address_loader(gf_own_address()));

    gf_note_use(program.is_compiled ? GF_NOTE_RUN : GF_NOTE_READ, AT_FDCWD, path, -1);
    if (program.is_compiled && !gf_is_traced_program(path))
        note_scripts(argv);
    if (!program.takes_library || !gf_address_find_notes(gf_own_address(), notes))
        return 0;

    size_t bytes = gf_handover_bytes(envp);

    return bytes <= MAX_HANDOVER_BYTES ? bytes : 0;
}

/* The environment to start the program with, which lasts until the caller returns. */
#define HANDED_ON(path, argv, envp)                                                                \
    ({                                                                                             \
        size_t bytes = prepare(path, argv, envp);                                                  \
        bytes ? gf_handover_write(envp, gf_own_address(), alloca(bytes)) : (envp);                 \
    })

GF_EXPORTED int execve(const char *path, char *const *argv, char *const *envp)
{
    envp = HANDED_ON(path, argv, envp);
    return next_execve(path, argv, envp);
}

GF_EXPORTED int execvpe(const char *name, char *const *argv, char *const *envp)
{
    char path[PATH_MAX];

    envp = HANDED_ON(search(name, path), argv, envp);
    return next_execvpe(name, argv, envp);
}

GF_EXPORTED int execv(const char *path, char *const *argv)
{
    return execve(path, argv, environ);
}

GF_EXPORTED int execvp(const char *name, char *const *argv)
{
    return execvpe(name, argv, environ);
}

GF_EXPORTED int posix_spawn(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions,
                            const posix_spawnattr_t *attributes, char *const *argv,
                            char *const *envp)
{
    envp = HANDED_ON(path, argv, envp);
    return GF_NEXT(posix_spawn)(pid, path, actions, attributes, argv, envp);
}

GF_EXPORTED int posix_spawnp(pid_t *pid, const char *name,
                             const posix_spawn_file_actions_t *actions,
                             const posix_spawnattr_t *attributes, char *const *argv,
                             char *const *envp)
{
    char path[PATH_MAX];

    envp = HANDED_ON(search(name, path), argv, envp);
    return GF_NEXT(posix_spawnp)(pid, name, actions, attributes, argv, envp);
}

static char *add_quoted(char *end, const char *text)
{
    for (*end++ = '\''; *text; text++)
        end = *text == '\'' ? stpcpy(end, "'\\''") : mempcpy(end, text, 1);
    return stpcpy(end, "' ");
}

/* The C library starts this shell by a private way, so that one is made to start another. */
GF_EXPORTED int system(const char *command)
{
    char *const none[] = {NULL};
    size_t bytes = command ? prepare("/bin/sh", none, none) : 0;

    if (!bytes || strlen(command) > MAX_HANDOVER_BYTES / 4)
        return GF_NEXT(system)(command);

    char **added = gf_handover_write(none, gf_own_address(), alloca(bytes));
    char line[4 * (strlen(command) + GF_ADDRESS_BYTES)];
    char *end = stpcpy(line, GF_PRELOAD_PREFIX "${LD_PRELOAD+$LD_PRELOAD:}");

    end = add_quoted(end, added[0] + strlen(GF_PRELOAD_PREFIX));
    end = stpcpy(stpcpy(end, added[1]), " exec /bin/sh -c ");
    stpcpy(add_quoted(end, command), "sh");
    return GF_NEXT(system)(line);
}

/* Tracing makes bash start a tenth slower. A line is spared that if its text shows all that a trace
 * would: it only runs builtins and programs that are not traced, by their path or from the system.
 */
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "gpufarm/base/system.h"
#include "gpufarm/base/system_paths.h"
#include "gpufarm/base/text.h"
#include "gpufarm/worker/trace.h"
#include "spawner.h"

static const char plain_builtins[] = ": [ echo exit export false printf pwd test true";

static bool is_evident_program(const char *const *argv, const struct gf_env *env, int dir_fd)
{
    GF_AUTO_BUFFER(path);

    return gf_find_program(argv[0], env, dir_fd, &path) &&
           (strchr(argv[0], '/') || gf_is_system_path(path.data)) &&
           faccessat(dir_fd, path.data, X_OK, 0) == 0 &&
           !gf_trace_follows(
               &(struct gf_direct){.path = path.data, .argv = argv, .dir_fd = dir_fd});
}

/* Follows a cd in 'dir_fd'. */
static bool is_evident(struct gf_spawner *spawner, const struct gf_spawn *spawn,
                       const struct gf_command *command, int *dir_fd)
{
    bool is_builtin = !command->program || gf_listed(plain_builtins, command->program->text);
    GF_AUTO_FREE GF_ARRAY(const char *) argv = {0};

    for (const struct gf_token *token = command->first; token < command->end; token++) {
        if (gf_starts_with(token->text, "PATH=") ||
            (!token->literal && (!is_builtin || token->kind == GF_TOKEN_REDIRECTION)))
            return false;
        if (token->kind == GF_TOKEN_WORD)
            GF_PUSH(argv, token->text);
    }
    GF_PUSH(argv, NULL);
    if (is_builtin || strcmp(command->program->text, "cd") != 0)
        return is_builtin || is_evident_program(argv.items, spawn->env, *dir_fd);
    if (argv.count != 3 || (*dir_fd = openat(*dir_fd, argv.items[1], O_PATH | O_CLOEXEC)) < 0)
        return false;
    GF_PUSH(spawner->opened, *dir_fd);
    return true;
}

bool gf_line_needs_trace(struct gf_spawner *spawner, const struct gf_spawn *spawn)
{
    const struct gf_words *words = &spawner->stages.words;
    int dir_fd = spawner->dir_fd;

    if (!spawn->intent || !words->plain)
        return true;
    for (struct gf_command command = {0}; gf_next_command(words, &command);)
        if (!is_evident(spawner, spawn, &command, &dir_fd))
            return true;
    return false;
}

/* Lets a task take the place of this process, so that it has the terminal and its signals. */
#include <string.h>
#include <unistd.h>

#include "gpufarm/base/error.h"
#include "gpufarm/base/system.h"
#include "gpufarm/worker/intent.h"
#include "spawner.h"

/* Linux refuses a single argument of 128 KiB. */
#define LONG_COMMAND_BYTES 65536

void gf_become_task(const char *command, const char *dir, const struct gf_env *env)
{
    struct gf_spawner *spawner = gf_spawner_create();
    GF_AUTO_BUFFER(scripts);
    struct gf_intent intent = gf_intent_read(spawner, command, dir, &scripts);
    struct gf_spawn spawn = {command, dir, env, STDERR_FILENO, .intent = &intent};

    if (dir && chdir(dir) < 0) {
        gf_say("cannot enter the directory %s: %m", dir);
        _exit(126);
    }
    command = gf_expose_failures(spawner, &spawn);
    if (strlen(command) > LONG_COMMAND_BYTES)
        command = gf_format("eval \"$(</dev/fd/%d)\"", dup(gf_store_text(command)));
    gf_exec("bash", (char *const *)(const char *[]){"bash", "--norc", "-c", "--", command, NULL},
            env);
}

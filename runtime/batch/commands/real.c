#include "real.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "gpufarm/base/env.h"
#include "gpufarm/base/error.h"
#include "gpufarm/batch/job.h"

_Noreturn void gf_become(const char *program, char *const *argv, const struct gf_env *env)
{
    environ = env->entries.items;
    execvp(program, argv);

    int cause = errno;

    gf_say("cannot start %s: %s", program, strerror(cause));
    _exit(cause == ENOENT ? 127 : 126);
}

_Noreturn void gf_become_slurms(const char *name, char *const *argv, struct gf_env *env)
{
    gf_job_leave(env);
    gf_become(name, argv, env);
}

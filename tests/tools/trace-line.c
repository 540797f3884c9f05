/* trace-line LINE - runs a line as a worker would, and prints its trace. Its output goes to stderr.
 */
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "gpufarm/base/buffer.h"
#include "gpufarm/base/env.h"
#include "gpufarm/base/error.h"
#include "gpufarm/worker/intent.h"
#include "gpufarm/worker/spawn.h"
#include "gpufarm/worker/trace.h"

int main(int argc, char **argv)
{
    static const char *const accesses[] = {"read", "appended", "written", "removed"};
    static struct gf_spawner *spawner;
    struct gf_trace *trace = gf_trace_create();
    struct gf_traced traced = {0};
    GF_AUTO_ENV(env, environ);
    GF_AUTO_BUFFER(scripts);
    struct gf_error err;
    int status = -1;

    spawner = gf_spawner_create();

    const char *line = argc == 2 ? argv[1] : "false";
    struct gf_intent intent = gf_intent_read(spawner, line, NULL, &scripts);

    if (gf_spawn(spawner, &(struct gf_spawn){line, NULL, &env, STDERR_FILENO, &intent, trace},
                 &err) > 0)
        wait(&status);
    gf_trace_read(trace, true, &traced);
    for (size_t i = 0; i < traced.files.count; i++)
        printf("%s %s\n",
               traced.files.items[i].same_since_ns ? "rewritten"
                                                   : accesses[traced.files.items[i].access],
               traced.files.items[i].path);
    for (size_t i = 0; i < traced.packages.count; i++)
        printf("%s %s\n", traced.packages.items[i].version, traced.packages.items[i].name);
    gf_traced_free(&traced);
    gf_trace_destroy(trace);
    return status != 0;
}

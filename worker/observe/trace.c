#include "gpufarm/worker/trace.h"

#include <stdlib.h>

struct gf_trace {
    int fd;
};

struct gf_trace *gf_trace_create(void)
{
    struct gf_trace *trace = gf_alloc(1, sizeof *trace);

    trace->fd = -1;
    return trace;
}

void gf_trace_destroy(struct gf_trace *trace)
{
    free(trace);
}

bool gf_trace_is_empty(const struct gf_trace *trace)
{
    return trace->fd < 0;
}

void gf_trace_read(const struct gf_trace *trace, struct gf_traced *traced)
{
    (void)trace;
    (void)traced;
}

void gf_traced_free(struct gf_traced *traced)
{
    free(traced->files.items);
    free(traced->packages.items);
    gf_arena_free(&traced->texts);
    *traced = (struct gf_traced){0};
}

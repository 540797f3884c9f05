/* holder.h - who holds a lock, and what the kernel can tell of it. */
#ifndef GPUFARM_HOLDER_H
#define GPUFARM_HOLDER_H

#include <stdbool.h>
#include <stdint.h>

#include "gpufarm/batch/batch.h"

struct gf_arena;
struct gf_buffer;

enum gf_holding { GF_HOLDING_HELD, GF_HOLDING_FREE };

/* Strings are NULL, and numbers GF_UNKNOWN, when unknown. */
struct gf_holder {
    enum gf_holding state;
    const char *host;
    const char *pid_space; /* the boot and the namespace in which 'pid' means something */
    int pid;
    int64_t start_ticks; /* tells it from a later process with its pid */
    int64_t uid;
    struct gf_batch_step batch;
    bool spans_hosts;
    int64_t lease_us;
};

/* This process, without the lock's terms. Its strings live in 'arena'. */
struct gf_holder gf_holder_self(struct gf_arena *arena);

/* Appends one line, whose length does not depend on 'state'. */
void gf_holder_encode(const struct gf_holder *holder, struct gf_buffer *out);

/* Makes the holder an unknown one, and returns false, when 'line' is unfinished or damaged. */
bool gf_holder_decode(const struct gf_buffer *line, struct gf_arena *arena,
                      struct gf_holder *holder);

/* Known only for a process that 'self' can see. */
enum gf_life gf_holder_process(const struct gf_holder *holder, const struct gf_holder *self);

#endif

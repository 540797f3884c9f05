/* holder.h - the files in lock/: who holds the lock, and what this host's kernel can tell of it. */
#ifndef GPUFARM_HOLDER_H
#define GPUFARM_HOLDER_H

#include <stdbool.h>
#include <stdint.h>

#include "gpufarm/base/clock.h"
#include "gpufarm/batch/batch.h"

/* A holder touches its file at each beat. Those who wait for that look more often. */
#define GF_BEAT_US GF_SECOND
#define GF_FEW_BEATS_US (3 * GF_BEAT_US)
#define GF_LOOK_US (100 * GF_MILLISECOND)

struct gf_arena;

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

/* The lock's latest file, at one moment. */
struct gf_holder_file {
    uint32_t number; /* 0 when there is none */
    struct gf_holder holder;
    bool legible;
    ino_t inode;
    int64_t beat_us; /* on the file server's clock */
};

/* This process, without the lock's terms. Its strings live in 'arena'. */
struct gf_holder gf_holder_self(struct gf_arena *arena);

/* Writes one line at the file's start. Its length does not depend on 'state'.
 * Returns 0, or -1 with errno. */
int gf_holder_write(int fd, const struct gf_holder *holder);

/* Returns 0, or -1 with errno. The holder's strings live in 'arena'. */
int gf_holder_read(const char *run_dir, struct gf_arena *arena, struct gf_holder_file *seen);

struct gf_holder_label {
    char text[192];
};

/* Such as "on HOST (process 12)". */
struct gf_holder_label gf_holder_describe(const struct gf_holder *holder);

/* Known only for a process that 'self' can see. */
enum gf_life gf_holder_process(const struct gf_holder *holder, const struct gf_holder *self);

#endif

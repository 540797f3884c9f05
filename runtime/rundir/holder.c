#include "holder.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "gpufarm/base/buffer.h"
#include "gpufarm/base/process.h"
#include "gpufarm/base/system.h"
#include "gpufarm/base/text.h"
#include "gpufarm/run/attempt.h"
#include "gpufarm/run/fields.h"
#include "gpufarm/run/json.h"
#include "gpufarm/run/layout.h"

#define MOST_HOLDER_BYTES 4096

#define FIELD_AS(key, member, how)                                                                 \
    .name = (key), .kind = GF_FIELD_##how, .offset = offsetof(struct gf_holder, member)
#define FIELD(member, how) FIELD_AS(#member, member, how)

static const char *holding_name(int state)
{
    return state == GF_HOLDING_HELD ? "held" : state == GF_HOLDING_FREE ? "free" : NULL;
}

static const struct gf_field holder_fields[] = {
    {FIELD(state, ENUM), .name_of = holding_name},
    {FIELD(host, TEXT)},
    {FIELD(pid_space, TEXT)},
    {FIELD(pid, INT)},
    {FIELD(start_ticks, INT64)},
    {FIELD(uid, INT64)},
    {FIELD_AS("cluster", batch.cluster, TEXT)},
    {FIELD_AS("job", batch.job, INT64)},
    {FIELD_AS("step", batch.step, INT64)},
    {FIELD_AS("restarts", batch.restarts, INT64)},
    {FIELD_AS("owns_step", batch.is_own, BOOL)},
    {FIELD(spans_hosts, BOOL)},
    {FIELD(lease_us, INT64)},
    {0},
};

void gf_holder_encode(const struct gf_holder *holder, struct gf_buffer *out)
{
    gf_json_open_object(out, NULL);
    gf_fields_write(holder_fields, holder, out);
    gf_json_close_object(out);
    gf_buffer_add_char(out, '\n');
}

static const char *own_pid_space(struct gf_arena *arena)
{
    char *boot = gf_read_text("/proc/sys/kernel/random/boot_id"), text[128];
    const char *name = NULL;
    struct stat space;

    if (*boot && stat("/proc/self/ns/pid", &space) == 0)
        name = gf_arena_copy(
            arena, text, snprintf(text, sizeof text, "%.64s/%ju", boot, (uintmax_t)space.st_ino));
    free(boot);
    return name;
}

struct gf_holder gf_holder_self(struct gf_arena *arena)
{
    char host[HOST_NAME_MAX + 1] = "";
    struct gf_process own;

    gethostname(host, sizeof host - 1);

    struct gf_holder self = {
        .host = gf_arena_copy(arena, host, strlen(host)),
        .pid = getpid(),
        .start_ticks = GF_UNKNOWN,
        .uid = geteuid(),
        .batch = gf_batch_own_step(),
    };

    if (gf_proc_is_ours() && gf_process_describe(self.pid, &own)) {
        self.pid_space = own_pid_space(arena);
        self.start_ticks = own.start_ticks;
    }
    return self;
}

enum gf_life gf_holder_process(const struct gf_holder *holder, const struct gf_holder *self)
{
    struct gf_process process;

    if (!gf_same_text(holder->pid_space, self->pid_space) || holder->pid <= 0)
        return GF_LIFE_UNKNOWN;
    /* /proc may hide other users' processes. */
    if (!gf_process_describe(holder->pid, &process))
        return kill(holder->pid, 0) < 0 && errno == ESRCH ? GF_LIFE_GONE : GF_LIFE_UNKNOWN;
    if (process.start_ticks != holder->start_ticks || process.is_ending)
        return GF_LIFE_GONE;
    return GF_LIFE_ALIVE;
}

/* Makes the holder an unknown one, and returns false, when 'line' is unfinished or damaged. */
static bool decode(const struct gf_buffer *line, struct gf_arena *arena, struct gf_holder *holder)
{
    const char *text = gf_buffer_text(line);
    const struct cJSON *json = gf_fields_parse(text, strcspn(text, "\n"), arena);

    if (json && gf_fields_read(holder_fields, json, holder))
        return true;
    *holder = (struct gf_holder){.batch.job = GF_UNKNOWN};
    return false;
}

/* Opening the file, unlike stat, makes an NFS client ask the server. */
static int read_file(const char *path, struct gf_arena *arena, struct gf_holder_file *seen)
{
    struct gf_buffer line = {0};
    struct stat status;
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW);

    if (fd < 0)
        return -1;

    ssize_t size = fstat(fd, &status) < 0
                       ? -1
                       : read(fd, gf_buffer_room(&line, MOST_HOLDER_BYTES), MOST_HOLDER_BYTES);
    int cause = errno;

    if (size >= 0) {
        gf_buffer_advance(&line, size);
        seen->legible = decode(&line, arena, &seen->holder);
        seen->inode = status.st_ino;
        seen->beat_us = gf_timespec_us(status.st_mtim);
    }
    gf_buffer_free(&line);
    close(fd);
    errno = cause;
    return size < 0 ? -1 : 0;
}

int gf_holder_read(const char *run_dir, struct gf_arena *arena, struct gf_holder_file *seen)
{
    enum { TRIES = 10 }; /* a successor may remove the file between the listing and the reading */

    for (int tries = TRIES; tries; tries--) {
        int64_t number = gf_series_last(run_dir, GF_HOLDERS);

        *seen =
            (struct gf_holder_file){.number = GF_MAX(number, 0), .holder.state = GF_HOLDING_FREE};
        if (number <= 0)
            return (int)number;

        char *path = gf_series_path(run_dir, GF_HOLDERS, seen->number);
        int result = read_file(path, arena, seen), cause = errno;

        free(path);
        errno = cause;
        if (result == 0 || (cause != ENOENT && cause != ESTALE))
            return result;
    }
    return -1;
}

char *gf_holder_describe(const struct gf_holder *holder)
{
    struct gf_buffer text = {0};

    if (!holder->host)
        return gf_strdup("on an unknown host");
    gf_buffer_printf(&text, "on %s (process %d", holder->host, holder->pid);
    if (holder->batch.job >= 0)
        gf_buffer_printf(&text, ", job %" PRId64, holder->batch.job);
    if (holder->batch.job >= 0 && holder->batch.step >= 0)
        gf_buffer_printf(&text, ".%" PRId64, holder->batch.step);
    gf_buffer_add_char(&text, ')');
    return text.data;
}

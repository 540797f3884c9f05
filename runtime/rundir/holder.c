#include "holder.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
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

int gf_holder_write(int fd, const struct gf_holder *holder)
{
    GF_AUTO_BUFFER(line);

    gf_json_open_object(&line, NULL);
    gf_fields_write(holder_fields, holder, &line);
    gf_json_close_object(&line);
    gf_buffer_add_char(&line, '\n');
    return lseek(fd, 0, SEEK_SET) < 0 ? -1 : gf_publish(fd, &line);
}

static const char *own_pid_space(struct gf_arena *arena)
{
    GF_AUTO_FREE char *boot = gf_read_text("/proc/sys/kernel/random/boot_id");
    struct stat space;

    if (!*boot || stat("/proc/self/ns/pid", &space) < 0)
        return NULL;

    GF_AUTO_FREE char *name = gf_format("%s/%ju", boot, (uintmax_t)space.st_ino);

    return gf_arena_copy(arena, name, strlen(name));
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

/* Opening the file, unlike stat, makes an NFS client ask the server. */
static int read_file(const char *path, struct gf_arena *arena, struct gf_holder_file *seen)
{
    GF_AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW);
    char line[MOST_HOLDER_BYTES + 1] = "";
    struct stat status;

    if (fd < 0 || fstat(fd, &status) < 0 || read(fd, line, MOST_HOLDER_BYTES) < 0)
        return -1;

    const struct cJSON *json = gf_fields_parse(line, strcspn(line, "\n"), arena);

    seen->legible = json && gf_fields_read(holder_fields, json, &seen->holder);
    if (!seen->legible) /* unfinished or damaged, so the holder is an unknown one */
        seen->holder = (struct gf_holder){.batch.job = GF_UNKNOWN};
    seen->inode = status.st_ino;
    seen->beat_us = gf_timespec_us(status.st_mtim);
    return 0;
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

        GF_AUTO_FREE char *path = gf_series_path(run_dir, GF_HOLDERS, seen->number);
        int result = read_file(path, arena, seen);

        if (result == 0 || (errno != ENOENT && errno != ESTALE))
            return result;
    }
    return -1;
}

struct gf_holder_label gf_holder_describe(const struct gf_holder *holder)
{
    struct gf_holder_label label = {"on an unknown host"};
    GF_AUTO_BUFFER(job);

    if (holder->batch.job >= 0)
        gf_buffer_printf(&job, ", job %" PRId64, holder->batch.job);
    if (holder->batch.job >= 0 && holder->batch.step >= 0)
        gf_buffer_printf(&job, ".%" PRId64, holder->batch.step);
    if (holder->host)
        snprintf(label.text, sizeof label.text, "on %s (process %d%s)", holder->host, holder->pid,
                 gf_buffer_text(&job));
    return label;
}

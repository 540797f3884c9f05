#include "holder.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "gpufarm/base/buffer.h"
#include "gpufarm/base/clock.h"
#include "gpufarm/base/env.h"
#include "gpufarm/base/error.h"
#include "gpufarm/base/process.h"
#include "gpufarm/base/system.h"
#include "gpufarm/base/text.h"
#include "gpufarm/run/attempt.h"
#include "gpufarm/run/fields.h"
#include "gpufarm/run/json.h"

#define SLURM_TIMEOUT_US (5 * GF_SECOND)
#define PROC_FILE_BYTES 4096

#define FIELD(member, how)                                                                         \
    .name = #member, .kind = GF_FIELD_##how, .offset = offsetof(struct gf_holder, member)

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
    {FIELD(cluster, TEXT)},
    {FIELD(job, INT64)},
    {FIELD(step, INT64)},
    {FIELD(restarts, INT64)},
    {FIELD(owns_step, BOOL)},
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

bool gf_holder_decode(const struct gf_buffer *line, struct gf_arena *arena,
                      struct gf_holder *holder)
{
    const char *text = gf_buffer_text(line);
    const struct cJSON *json = gf_fields_parse(text, strcspn(text, "\n"), arena);

    if (json && gf_fields_read(holder_fields, json, holder))
        return true;
    *holder = (struct gf_holder){.job = GF_UNKNOWN};
    return false;
}

static const char *own_pid_space(struct gf_arena *arena)
{
    struct gf_buffer text = {0};
    struct stat space;
    const char *name = NULL;

    if (stat("/proc/self/ns/pid", &space) == 0 &&
        gf_read_file("/proc/sys/kernel/random/boot_id", PROC_FILE_BYTES, &text) == 0) {
        text.length = strcspn(text.data, "\n");
        gf_buffer_printf(&text, "/%ju", (uintmax_t)space.st_ino);
        name = gf_arena_copy(arena, text.data, text.length);
    }
    gf_buffer_free(&text);
    return name;
}

struct gf_holder gf_holder_self(struct gf_arena *arena)
{
    char host[HOST_NAME_MAX + 1] = "";
    struct gf_process own, parent;

    gethostname(host, sizeof host - 1);

    struct gf_holder self = {
        .host = gf_arena_copy(arena, host, strlen(host)),
        .pid = getpid(),
        .start_ticks = GF_UNKNOWN,
        .uid = geteuid(),
        .cluster = getenv("SLURM_CLUSTER_NAME"),
        .job = gf_getenv_int("SLURM_JOB_ID", GF_UNKNOWN),
        .step = gf_getenv_int("SLURM_STEP_ID", GF_UNKNOWN),
        .restarts = gf_getenv_int("SLURM_RESTART_COUNT", 0),
    };

    /* The interactive step and its like have numbers near 2^32, which squeue shows as names. */
    if (self.step > INT32_MAX)
        self.step = GF_UNKNOWN;
    if (gf_proc_is_ours() && gf_process_describe(self.pid, &own)) {
        self.pid_space = own_pid_space(arena);
        self.start_ticks = own.start_ticks;
        self.owns_step = self.step >= 0 && gf_process_describe(getppid(), &parent) &&
                         strcmp(parent.name, "slurmstepd") == 0;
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

bool gf_holder_shares_slurm(const struct gf_holder *holder, const struct gf_holder *self)
{
    /* Sites may hide other users' jobs, and a hidden job looks like one that has ended. */
    if (holder->job < 0 || !holder->cluster || holder->uid != self->uid)
        return false;
    if (self->cluster)
        return gf_same_text(holder->cluster, self->cluster);

    struct gf_buffer config = {0};
    char name[256];
    const char *line = gf_ask_slurm((const char *[]){"scontrol", "show", "config", NULL},
                                    SLURM_TIMEOUT_US, &config)
                           ? strstr(config.data, "\nClusterName ")
                           : NULL;
    bool same = line && sscanf(line, " ClusterName = %255s", name) == 1 &&
                gf_same_text(holder->cluster, name);

    gf_buffer_free(&config);
    return same;
}

static bool has_no_processes(const char *state)
{
    static const char *const states[] = {
        "BOOT_FAIL|", "CANCELLED|",    "COMPLETED|",     "DEADLINE|",
        "FAILED|",    "NODE_FAIL|",    "OUT_OF_MEMORY|", "PENDING|",
        "PREEMPTED|", "REQUEUE_HOLD|", "SPECIAL_EXIT|",  "TIMEOUT|",
    };

    for (size_t i = 0; i < GF_COUNT(states); i++)
        if (gf_starts_with(state, states[i]))
            return true;
    return false;
}

/* Alive means that the job is running, and has not been restarted since the lock was taken. */
static enum gf_life ask_about_job(const struct gf_holder *holder, const char *job)
{
    const char *argv[] = {"squeue", "--noheader", "--all",    "--states=all",
                          "--jobs", job,          "--Format", "JobID:|,RestartCnt:|,State:|",
                          NULL};
    struct gf_buffer answer = {0};
    char *start = gf_format("\n%s|", job), *state;
    const char *line =
        gf_ask_slurm(argv, SLURM_TIMEOUT_US, &answer) ? strstr(answer.data, start) : NULL;
    enum gf_life life = GF_LIFE_UNKNOWN;

    if (strstr(answer.data, "Invalid job id"))
        life = GF_LIFE_GONE;
    if (line) {
        long long restarts = strtoll(line + strlen(start), &state, 10);

        if (*state == '|' && gf_starts_with(++state, "COMPLETING|"))
            life = GF_LIFE_UNKNOWN; /* its tasks may be in their grace period */
        else if (restarts > holder->restarts || has_no_processes(state))
            life = GF_LIFE_GONE;
        else
            life = GF_LIFE_ALIVE;
    }
    free(start);
    gf_buffer_free(&answer);
    return life;
}

static enum gf_life ask_about_step(const struct gf_holder *holder, const char *job)
{
    const char *argv[] = {"squeue", "--noheader", "--all", "--steps", "--jobs",
                          job,      "--format",   "%i",    NULL};
    struct gf_buffer answer = {0};
    char *ending = gf_format(".%" PRId64 "\n", holder->step);
    enum gf_life life = GF_LIFE_UNKNOWN;

    if (gf_ask_slurm(argv, SLURM_TIMEOUT_US, &answer)) {
        if (!strstr(answer.data, ending))
            life = GF_LIFE_GONE;
        else if (holder->owns_step)
            life = GF_LIFE_ALIVE;
    }
    free(ending);
    gf_buffer_free(&answer);
    return life;
}

enum gf_life gf_holder_job(const struct gf_holder *holder, const struct gf_holder *self)
{
    if (self->job == holder->job && self->restarts > holder->restarts)
        return GF_LIFE_GONE;

    char *job = gf_format("%" PRId64, holder->job);
    enum gf_life life = ask_about_job(holder, job);

    if (life == GF_LIFE_ALIVE)
        life = holder->step < 0 ? GF_LIFE_UNKNOWN : ask_about_step(holder, job);
    free(job);
    return life;
}

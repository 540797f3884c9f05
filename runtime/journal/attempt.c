#include "gpufarm/run/attempt.h"

#include <signal.h>
#include <stdio.h>

#include "gpufarm/base/alloc.h"
#include "gpufarm/base/clock.h"

#define EXIT_NOT_EXECUTABLE 126
#define EXIT_NOT_FOUND 127
#define EXIT_SIGNAL_BASE 128 /* a shell adds the signal that ended its last command */

static const char *const signal_names[] = {
    [SIGHUP] = "SIGHUP (hangup)",
    [SIGINT] = "SIGINT (interrupt)",
    [SIGQUIT] = "SIGQUIT (quit)",
    [SIGILL] = "SIGILL (illegal instruction)",
    [SIGTRAP] = "SIGTRAP (trap)",
    [SIGABRT] = "SIGABRT (aborted)",
    [SIGBUS] = "SIGBUS (bus error)",
    [SIGFPE] = "SIGFPE (arithmetic error)",
    [SIGKILL] = "SIGKILL",
    [SIGUSR1] = "SIGUSR1",
    [SIGSEGV] = "SIGSEGV (segmentation fault)",
    [SIGUSR2] = "SIGUSR2",
    [SIGPIPE] = "SIGPIPE (broken pipe)",
    [SIGALRM] = "SIGALRM (alarm)",
    [SIGTERM] = "SIGTERM",
    [SIGXCPU] = "SIGXCPU (CPU time limit)",
    [SIGXFSZ] = "SIGXFSZ (file size limit)",
    [SIGSYS] = "SIGSYS (bad system call)",
};

static const char *signal_name(int signal)
{
    return signal > 0 && signal < (int)GF_COUNT(signal_names) ? signal_names[signal] : NULL;
}

struct gf_profile gf_attempt_profile(const struct gf_attempt *attempt)
{
    const struct gf_usage *usage = &attempt->usage;
    bool has_load = attempt->wall_us > 0 && usage->cpu_us >= 0;

    return (struct gf_profile){
        .seconds = attempt->wall_us < 0 ? GF_UNKNOWN : (float)attempt->wall_us / GF_SECOND,
        .cpu_cores = has_load ? (float)usage->cpu_us / (float)attempt->wall_us : GF_UNKNOWN,
        .rss_bytes = (float)usage->max_rss_bytes,
        .gpu_memory_bytes = (float)usage->gpu_memory_bytes,
        .gpu_busy_percent = (float)usage->gpu_busy_percent,
    };
}

/* NULL when only the exit code or the signal can tell. */
static const char *named_cause(const struct gf_attempt *attempt)
{
    if (attempt->outcome == GF_OUTCOME_TIMEOUT)
        return "timed out";
    if (attempt->outcome != GF_OUTCOME_FAILED)
        return gf_outcome_name(attempt->outcome);
    if (attempt->texts[GF_TEXT_CAUSE])
        return attempt->texts[GF_TEXT_CAUSE];
    if (attempt->flags & GF_FLAG_OUT_OF_MEMORY)
        return "out of memory";
    if (attempt->flags & GF_FLAG_OUT_OF_GPU_MEMORY)
        return "out of GPU memory";
    if (attempt->exit_code == EXIT_NOT_FOUND)
        return "command not found";
    if (attempt->exit_code == EXIT_NOT_EXECUTABLE)
        return "command not executable";
    return attempt->exit_code < 0 && attempt->signal <= 0 ? "its worker was lost" : NULL;
}

struct gf_cause gf_attempt_cause(const struct gf_attempt *attempt)
{
    struct gf_cause cause;
    const char *named = named_cause(attempt);
    const char *killer = signal_name(attempt->signal);
    const char *inner_killer = signal_name(attempt->exit_code - EXIT_SIGNAL_BASE);

    if (named)
        snprintf(cause.text, sizeof cause.text, "%s", named);
    else if (killer)
        snprintf(cause.text, sizeof cause.text, "killed by %s", killer);
    else if (attempt->signal > 0)
        snprintf(cause.text, sizeof cause.text, "killed by signal %d", attempt->signal);
    else if (inner_killer)
        snprintf(cause.text, sizeof cause.text, "exit %d, as after %s", attempt->exit_code,
                 inner_killer);
    else
        snprintf(cause.text, sizeof cause.text, "exit %d", attempt->exit_code);
    return cause;
}

const char *gf_task_state_name(enum gf_task_state state)
{
    static const char *const names[GF_TASK_STATES] = {
        "pending", "running", "done", "failed", "blocked", "cancelled", "stale",
    };

    return state < GF_TASK_STATES ? names[state] : NULL;
}

const char *gf_outcome_name(enum gf_outcome outcome)
{
    static const char *const names[GF_OUTCOMES] = {
        "running", "done", "failed", "timeout", "interrupted", "cancelled",
    };

    return outcome < GF_OUTCOMES ? names[outcome] : NULL;
}

const char *gf_flag_name(int bit)
{
    static const char *const names[] = {
        "foreign_process",  "throttled",    "shared_card",   "shared_cores",      "warm",
        "gpu_unused",       "driver_error", "wrong_card",    "wrong_cores",       "suspended",
        "leftovers_killed", "unkillable",   "out_of_memory", "out_of_gpu_memory",
    };

    return bit >= 0 && bit < (int)GF_COUNT(names) ? names[bit] : NULL;
}

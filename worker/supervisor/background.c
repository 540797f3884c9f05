#include "background.h"

#include <signal.h>
#include <string.h>

#include "descendants.h"
#include "gpufarm/base/buffer.h"
#include "gpufarm/base/clock.h"
#include "gpufarm/base/system.h"
#include "gpufarm/tasks/words.h"

/* Samples are judged in windows of a second. After one that saw computing, sampling pauses. */
#define SAMPLE_US (50 * GF_MILLISECOND)
#define WINDOW_SAMPLES 20
#define REST_US (3 * GF_SECOND)

/* Computing is a tenth of a core, or being under way in a third of the samples. The second covers
 * work that is starved of its core, waits for files, or is a series of brief programs. */
#define CPU_SHARE 10
#define SAMPLE_SHARE 3
#define MIN_SAMPLES 4

/* Processes that have computed, or that the line exists to launch, may idle for this many. */
#define PATIENT_WINDOWS 10

/* Less than this is only a process starting and ending. */
#define WORK_CPU_US (100 * GF_MILLISECOND)

#define MAX_NAMES 5

/* These never end, and their polling can be dear enough to pass for computing. */
static const char monitors[] = "nvidia-smi nvtop nvitop gpustat dcgmi rocm-smi rocm_smi.py amd-smi "
                               "top htop watch vmstat iostat mpstat pidstat sar dstat tensorboard";

/* Of every process but the monitors. */
struct sample {
    int processes;
    bool running;
    bool reading;
    bool has_worked;
    int64_t cpu_us;
};

static bool is_monitor(const struct gf_descendants *all, const struct gf_process *process)
{
    for (; process; process = gf_descendants_parent(all, process))
        if (gf_listed(monitors, process->name))
            return true;
    return false;
}

static struct sample take_sample(void)
{
    GF_AUTO_DESCENDANTS(all);
    struct sample sample = {0};

    for (size_t i = 0; i < all.processes.count; i++) {
        const struct gf_process *process = &all.processes.items[i];
        int64_t used_us = process->cpu_us + process->children_cpu_us;

        if (is_monitor(&all, process))
            continue;
        sample.processes++;
        sample.running |= process->state == 'R';
        sample.reading |= process->state == 'D';
        sample.has_worked |=
            used_us >= WORK_CPU_US && used_us >= gf_process_age_us(process) / CPU_SHARE;
        sample.cpu_us += process->cpu_us;
    }
    return sample;
}

/* A process that hangs on a file system uses no CPU time at all. */
static bool shows_computing(const struct gf_window *window)
{
    int active = window->running + (window->cpu_us ? window->reading : 0);

    return window->card_busy || (window->samples >= MIN_SAMPLES &&
                                 (window->cpu_us >= window->samples * SAMPLE_US / CPU_SHARE ||
                                  active * SAMPLE_SHARE >= window->samples));
}

static bool deserves_patience(const struct gf_background *background, const struct sample *sample)
{
    bool expects_work = background->intent.ends_in_launch || background->has_computed;

    return sample->has_worked ||
           (sample->processes && expects_work && !background->has_finished_work);
}

int64_t gf_background_sample(struct gf_background *background)
{
    struct gf_window *window = &background->window;
    struct sample sample = take_sample();

    if (window->samples++)
        window->cpu_us += GF_MAX(sample.cpu_us - background->cpu_us, 0);
    background->cpu_us = sample.cpu_us;
    window->running += sample.running;
    window->reading += sample.reading && !sample.running;
    if (window->samples <= WINDOW_SAMPLES)
        return SAMPLE_US;

    bool computing = sample.processes && shows_computing(window);

    *window = (struct gf_window){0};
    background->has_computed |= computing;
    background->idle_windows = computing ? 0 : background->idle_windows + 1;
    if (computing)
        return REST_US;
    return deserves_patience(background, &sample) && background->idle_windows < PATIENT_WINDOWS
               ? SAMPLE_US
               : GF_NEVER;
}

/* Late in the window, so that the card's reading no longer covers the task's first process. */
bool gf_background_wants_card_reading(const struct gf_background *background)
{
    return background->window.samples == WINDOW_SAMPLES - 2;
}

void gf_background_note_busy_card(struct gf_background *background)
{
    background->window.card_busy = true;
}

bool gf_background_may_be_working(const struct gf_background *background)
{
    struct sample sample = take_sample();

    return sample.running || deserves_patience(background, &sample) ||
           shows_computing(&background->window) ||
           (background->has_computed && !background->idle_windows);
}

/* A helper beside the real work may fail, or be killed by the line, without harm. */
bool gf_background_note_end(struct gf_background *background, int status, int64_t cpu_us,
                            int64_t age_us, bool after_leader)
{
    const struct gf_intent *intent = &background->intent;
    int fatal = gf_fatal_signal(status);
    bool counts;

    if (fatal == SIGPIPE)
        counts = false;
    else if (intent->ends_in_launch)
        counts = after_leader || !intent->works;
    else
        counts = after_leader && !gf_is_stop_signal(fatal) &&
                 (background->has_computed ||
                  (cpu_us >= WORK_CPU_US && shows_computing(&background->window)));
    background->has_finished_work |=
        counts && status == 0 && (cpu_us >= WORK_CPU_US || age_us >= GF_SECOND);
    return counts;
}

bool gf_background_is_all(const struct gf_background *background)
{
    const struct gf_intent *intent = &background->intent;

    return intent->ends_in_launch && !intent->works && !background->has_finished_work &&
           (intent->launches == 1 || take_sample().processes);
}

static bool is_first_of_name(const struct gf_descendants *all, size_t index)
{
    for (size_t i = 0; i < index; i++)
        if (strcmp(all->processes.items[i].name, all->processes.items[index].name) == 0)
            return false;
    return true;
}

void gf_background_name(struct gf_buffer *names)
{
    GF_AUTO_DESCENDANTS(all);
    int named = 0;

    for (size_t i = 0; i < all.processes.count && named < MAX_NAMES; i++)
        if (is_first_of_name(&all, i))
            gf_buffer_printf(names, "%s%s", named++ ? ", " : "", all.processes.items[i].name);
}

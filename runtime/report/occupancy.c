#include "occupancy.h"

#include <stdlib.h>

/* A shorter pause between two tasks is the normal gap between them, whatever is waiting. */
#define NORMAL_GAP_US (10 * GF_MILLISECOND)

/* Times in this file are on the pass's clock. */
struct span {
    int64_t from_us;
    int64_t to_us;
};

/* What was left to start at any moment of a session says why a slot was idle then. */
struct phases {
    int64_t first_start_us;
    int64_t last_free_start_us; /* of a task that waited for no other */
    int64_t last_start_us;
    int64_t longest_task_us;
    double busy_us;
    size_t slots;
};

struct booking {
    uint32_t attempt; /* indexes the run's */
    bool dependent;
    bool is_free; /* it waited for nothing but the farm's start */
};

typedef GF_ARRAY(struct booking) bookings;

struct survey {
    const struct gf_snapshot *run;
    struct phases *phases; /* for each session */
    bookings *schedules;   /* for each slot */
};

static struct span span_of(const struct gf_snapshot *run, const struct gf_snapshot_attempt *attempt)
{
    const struct gf_snapshot_session *session = gf_session_of(run, attempt);

    return (struct span){gf_pass_time_us(session, attempt->start_unix_us),
                         gf_pass_time_us(session, gf_held_until_us(run, attempt))};
}

/* A task's attempts never overlap, so the sum of their times is a lower bound on a session's. */
static void survey_task(struct survey *survey, const struct gf_snapshot_task *task)
{
    const struct gf_snapshot *run = survey->run;
    const struct gf_snapshot_attempt *before = NULL;
    int64_t serial_us = 0;

    GF_EACH_ATTEMPT (attempt, run, task) {
        const struct gf_snapshot_place *place = gf_place_of(run, attempt);
        const struct gf_snapshot_session *session = gf_session_of(run, attempt);
        struct phases *phases = &survey->phases[place->session];
        struct span span = span_of(run, attempt);
        bool follows = before && gf_session_of(run, before) == session;
        bool is_free = !task->dependent && !task->source && !follows && place->held_count == 1;

        if (!session->in_pass)
            continue;
        serial_us =
            GF_MIN((follows ? serial_us : 0) + span.to_us - span.from_us, session->length_us);
        phases->longest_task_us = GF_MAX(phases->longest_task_us, serial_us);
        phases->first_start_us = GF_MIN(phases->first_start_us, span.from_us);
        if (!follows || attempt->start_unix_us - gf_held_until_us(run, before) > NORMAL_GAP_US) {
            phases->last_start_us = GF_MAX(phases->last_start_us, span.from_us);
            if (!task->dependent)
                phases->last_free_start_us = GF_MAX(phases->last_free_start_us, span.from_us);
        }
        for (size_t i = 0; i < place->held_count; i++)
            GF_PUSH(survey->schedules[place->held[i]],
                    (struct booking){attempt - run->attempts.items, task->dependent, is_free});
        before = attempt;
    }
    if (run->is_live && task->dependent && gf_state_of(run, task) == GF_TASK_PENDING)
        survey->phases[run->sessions.count - 1].last_start_us = run->wall_us;
}

static void add_to_bins(double *bins, struct span span, int64_t wall_us)
{
    double width_us = (double)wall_us / GF_TIMELINE_BINS;

    if (span.to_us <= span.from_us)
        return;
    for (int bin = (int)((double)span.from_us / width_us);
         bin < GF_TIMELINE_BINS && bin * width_us < (double)span.to_us; bin++)
        bins[bin] += fmin((double)span.to_us, (bin + 1) * width_us) -
                     fmax((double)span.from_us, bin * width_us);
}

/* Splits idle time among the causes: each takes the part before its limit, in turn. */
static void add_idle(struct gf_load *load, struct span idle, const int64_t *limits_us,
                     bool before_dependent)
{
    for (int cause = 0; cause < GF_IDLE_CAUSES; cause++) {
        int64_t until_us = GF_MIN(idle.to_us, limits_us[cause]);

        if (until_us > idle.from_us && !(cause == GF_IDLE_GAPS && before_dependent)) {
            load->idle_us[cause] += (double)(until_us - idle.from_us);
            idle.from_us = until_us;
        }
    }
}

static void find_idle_limits(const struct survey *survey, size_t index, int64_t *limits_us)
{
    const struct gf_snapshot *run = survey->run;
    const struct gf_snapshot_slot *slot = &run->slots.items[index];
    const struct booking *first = survey->schedules[index].items;
    const struct phases *phases = &survey->phases[slot->session];
    int64_t retired_us =
        gf_pass_time_us(&run->sessions.items[slot->session], slot->retired_unix_us);

    limits_us[GF_IDLE_STARTUP] = phases->first_start_us;
    if (first && first->is_free)
        limits_us[GF_IDLE_STARTUP] = span_of(run, &run->attempts.items[first->attempt]).from_us;
    limits_us[GF_IDLE_GAPS] = phases->last_free_start_us;
    limits_us[GF_IDLE_DEPENDENCIES] = phases->last_start_us;
    limits_us[GF_IDLE_TAIL] = limits_us[GF_IDLE_RETIRED] = GF_NEVER;
    for (int cause = 0; slot->retired_reason && cause < GF_IDLE_RETIRED; cause++)
        limits_us[cause] = GF_MIN(limits_us[cause], retired_us);
}

static int by_start(const void *left, const void *right, void *context)
{
    const struct gf_snapshot_attempt *attempts = context;
    const struct booking *a = left, *b = right;

    return GF_ORDER(attempts[a->attempt].start_unix_us, attempts[b->attempt].start_unix_us);
}

static void add_schedule(struct survey *survey, size_t index, struct gf_load *load)
{
    const struct gf_snapshot *run = survey->run;
    const struct gf_snapshot_session *session =
        &run->sessions.items[run->slots.items[index].session];
    struct phases *phases = &survey->phases[run->slots.items[index].session];
    struct span whole = {session->offset_us, session->offset_us + session->length_us};
    bookings schedule = survey->schedules[index];
    int64_t limits_us[GF_IDLE_CAUSES], now_us = whole.from_us;

    if (schedule.count)
        qsort_r(schedule.items, schedule.count, sizeof *schedule.items, by_start,
                run->attempts.items);
    find_idle_limits(survey, index, limits_us);
    for (size_t i = 0; i < schedule.count; i++) {
        struct span busy = span_of(run, &run->attempts.items[schedule.items[i].attempt]);

        busy.from_us = GF_MAX(busy.from_us, now_us); /* attempts overlap on a shared card */
        busy.to_us = GF_MAX(busy.to_us, now_us);
        if (i && busy.from_us - now_us < NORMAL_GAP_US)
            load->idle_us[GF_IDLE_GAPS] += (double)(busy.from_us - now_us);
        else
            add_idle(load, (struct span){now_us, busy.from_us}, limits_us,
                     schedule.items[i].dependent);
        load->busy_us += (double)(busy.to_us - busy.from_us);
        phases->busy_us += (double)(busy.to_us - busy.from_us);
        add_to_bins(load->bin_busy_us, busy, run->wall_us);
        now_us = busy.to_us;
    }
    add_idle(load, (struct span){now_us, whole.to_us}, limits_us, false);
    add_to_bins(load->bin_held_us, whole, run->wall_us);
    load->held_us += (double)session->length_us;
    load->attempts += schedule.count;
    phases->slots++;
    free(schedule.items);
}

static void add_samples(const struct gf_snapshot *run, const struct gf_snapshot_slot *slot,
                        struct gf_load *load)
{
    int64_t since_us = run->sessions.items[slot->session].record.start_unix_us;

    for (size_t i = 0; i < slot->samples.count; i++) {
        const struct gf_sample_record *sample = &slot->samples.items[i];
        double period_us = (double)GF_MAX(sample->unix_us - since_us, 0);

        gf_mean_add_known(&load->gpu_busy_percent, (double)sample->busy_percent, period_us);
        gf_mean_add_known(&load->power_mw, (double)sample->power_mw, period_us);
        since_us = GF_MAX(since_us, sample->unix_us);
    }
}

void gf_occupancy_measure(struct gf_occupancy *occupancy, const struct gf_snapshot *run)
{
    GF_AUTO_FREE struct phases *phases = gf_alloc(run->sessions.count, sizeof *phases);
    GF_AUTO_FREE bookings *schedules = gf_alloc(run->slots.count, sizeof *schedules);
    struct survey survey = {run, phases, schedules};

    occupancy->lanes = gf_alloc(run->lanes.count, sizeof *occupancy->lanes);
    for (size_t i = 0; i < run->sessions.count; i++)
        phases[i].first_start_us = GF_NEVER;
    for (size_t id = 1; id < run->tasks.count; id++)
        survey_task(&survey, &run->tasks.items[id]);
    for (size_t i = 0; i < run->slots.count; i++) {
        const struct gf_snapshot_slot *slot = &run->slots.items[i];

        if (slot->in_pass) {
            add_schedule(&survey, i, &occupancy->lanes[slot->lane]);
            add_samples(run, slot, &occupancy->lanes[slot->lane]);
        }
    }
    for (size_t i = 0; i < run->lanes.count; i++) {
        gf_load_add(&occupancy->total, &occupancy->lanes[i]);
        if (run->lanes.items[i].slot->record.vendor)
            gf_load_add(&occupancy->cards, &occupancy->lanes[i]);
    }
    for (size_t i = 0; i < run->sessions.count; i++) {
        int64_t share_us = (int64_t)(phases[i].busy_us / (double)GF_MAX(phases[i].slots, 1));

        occupancy->longest_task_us += phases[i].longest_task_us;
        occupancy->lower_bound_us += GF_MAX(phases[i].longest_task_us, share_us);
    }
}

void gf_load_add(struct gf_load *sum, const struct gf_load *part)
{
    sum->held_us += part->held_us;
    sum->busy_us += part->busy_us;
    sum->attempts += part->attempts;
    for (int cause = 0; cause < GF_IDLE_CAUSES; cause++)
        sum->idle_us[cause] += part->idle_us[cause];
    for (int bin = 0; bin < GF_TIMELINE_BINS; bin++) {
        sum->bin_held_us[bin] += part->bin_held_us[bin];
        sum->bin_busy_us[bin] += part->bin_busy_us[bin];
    }
    gf_mean_add_known(&sum->gpu_busy_percent, gf_mean_of(part->gpu_busy_percent),
                      part->gpu_busy_percent.weight);
    gf_mean_add_known(&sum->power_mw, gf_mean_of(part->power_mw), part->power_mw.weight);
}

double gf_load_busy_fraction(const struct gf_load *load)
{
    return gf_mean_of((struct gf_mean){load->busy_us, load->held_us});
}

double gf_load_joules(const struct gf_load *load)
{
    return gf_mean_of(load->power_mw) / 1000 * load->power_mw.weight / GF_SECOND;
}

#include "occupancy.h"

#include <stdlib.h>
#include <string.h>

#include "gpufarm/base/clock.h"

/* A shorter pause between two tasks is the normal gap between them, whatever is waiting. */
#define NORMAL_GAP_US (10 * GF_MILLISECOND)

/* Times in this file are on the pass's clock. */
struct span {
    int64_t from_us;
    int64_t to_us;
};

/* What was left to start at any moment of a session says why a slot was idle then. */
struct phases {
    struct span whole;
    int64_t first_start_us;
    int64_t last_free_start_us; /* of a task that waited for no other */
    int64_t last_start_us;
    int64_t longest_task_us;
    double busy_us;
    size_t slots;
};

struct booking {
    struct span span;
    bool dependent;
    bool is_free; /* it waited for nothing but the farm's start */
};

struct schedule {
    GF_ARRAY(struct booking) bookings;
};

struct survey {
    const struct gf_snapshot *run;
    struct gf_occupancy *occupancy;
    struct phases *phases;      /* for each session */
    struct schedule *schedules; /* for each slot */
};

int64_t gf_pass_time_us(const struct gf_occupancy *occupancy, const struct gf_snapshot *run,
                        uint32_t session, int64_t unix_us)
{
    return occupancy->session_offset_us[session] +
           (unix_us - run->sessions.items[session].record.start_unix_us);
}

static void lay_out_sessions(struct survey *survey)
{
    struct gf_occupancy *occupancy = survey->occupancy;

    for (size_t i = 0; i < survey->run->sessions.count; i++) {
        const struct gf_snapshot_session *session = &survey->run->sessions.items[i];
        int64_t from_us = occupancy->wall_us;

        if (!gf_in_pass(survey->run, session))
            continue;
        occupancy->sessions++;
        occupancy->session_offset_us[i] = from_us;
        occupancy->wall_us +=
            GF_MIN(session->end_unix_us - session->record.start_unix_us, INT64_MAX / 2 - from_us);
        survey->phases[i] = (struct phases){.whole = {from_us, occupancy->wall_us},
                                            .first_start_us = occupancy->wall_us};
    }
}

static int by_host_and_slot(const void *left, const void *right)
{
    const struct gf_slot_record *a = &(*(const struct gf_snapshot_slot *const *)left)->record;
    const struct gf_slot_record *b = &(*(const struct gf_snapshot_slot *const *)right)->record;

    if (a->host != b->host)
        return strverscmp(a->host, b->host);
    if (a->slot != b->slot)
        return a->slot < b->slot ? -1 : 1;
    return gf_order_texts(a->uuid, b->uuid);
}

static void lay_out_lanes(struct gf_occupancy *occupancy, const struct gf_snapshot *run)
{
    const struct gf_snapshot_slot **sorted = gf_alloc(run->slots.count, sizeof *sorted);
    size_t count = 0;

    for (size_t i = 0; i < run->slots.count; i++)
        if (gf_in_pass(run, &run->sessions.items[run->slots.items[i].session]))
            sorted[count++] = &run->slots.items[i];
    qsort(sorted, count, sizeof *sorted, by_host_and_slot);
    for (size_t i = 0; i < count; i++) {
        const struct gf_snapshot_slot *slot = sorted[i];

        if (!i || by_host_and_slot(&sorted[i - 1], &slot) != 0)
            GF_PUSH(occupancy->lanes, (struct gf_lane){.slot = slot});

        struct gf_lane *lane = &occupancy->lanes.items[occupancy->lanes.count - 1];

        lane->slot = GF_MAX(lane->slot, slot);
        if (slot->retired_reason)
            lane->retired_reason = slot->retired_reason;
        occupancy->lane_of_slot[slot - run->slots.items] = occupancy->lanes.count - 1;
        occupancy->hosts += !i || sorted[i - 1]->record.host != slot->record.host;
        occupancy->has_cards |= slot->record.vendor != NULL;
    }
    free(sorted);
}

/* A task's attempts never overlap, so the sum of their times is a lower bound on a session's. */
static void survey_task(struct survey *survey, const struct gf_snapshot_task *task)
{
    const struct gf_snapshot *run = survey->run;
    const struct gf_snapshot_attempt *before = NULL;
    int64_t serial_us = 0;

    GF_EACH_ATTEMPT (attempt, run, task) {
        const struct gf_snapshot_place *place = gf_place_of(run, attempt);

        if (!gf_in_pass(run, gf_session_of(run, attempt)))
            continue;

        struct phases *phases = &survey->phases[place->session];
        bool follows = before && gf_place_of(run, before)->session == place->session;
        struct span span = {
            gf_pass_time_us(survey->occupancy, run, place->session, attempt->start_unix_us),
            gf_pass_time_us(survey->occupancy, run, place->session,
                            gf_held_until_us(run, attempt))};

        serial_us = GF_MIN((follows ? serial_us : 0) + span.to_us - span.from_us,
                           phases->whole.to_us - phases->whole.from_us);
        phases->longest_task_us = GF_MAX(phases->longest_task_us, serial_us);
        phases->first_start_us = GF_MIN(phases->first_start_us, span.from_us);
        if (!follows || attempt->start_unix_us - gf_held_until_us(run, before) > NORMAL_GAP_US) {
            phases->last_start_us = GF_MAX(phases->last_start_us, span.from_us);
            if (!task->dependent)
                phases->last_free_start_us = GF_MAX(phases->last_free_start_us, span.from_us);
        }
        for (size_t i = 0; i < place->held_count; i++)
            GF_PUSH(survey->schedules[place->held[i]].bookings,
                    (struct booking){span, task->dependent,
                                     !task->dependent && !task->source && !follows &&
                                         place->held_count == 1});
        before = attempt;
    }
    if (run->is_live && task->command && task->dependent && task->state == GF_TASK_PENDING)
        survey->phases[run->sessions.count - 1].last_start_us = survey->occupancy->wall_us;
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
    const struct gf_snapshot_slot *slot = &survey->run->slots.items[index];
    const struct schedule *schedule = &survey->schedules[index];
    const struct phases *phases = &survey->phases[slot->session];
    bool starts_free = schedule->bookings.count && schedule->bookings.items[0].is_free;
    int64_t usable_us = slot->retired_reason ? gf_pass_time_us(survey->occupancy, survey->run,
                                                               slot->session, slot->retired_unix_us)
                                             : GF_NEVER;

    limits_us[GF_IDLE_STARTUP] =
        starts_free ? schedule->bookings.items[0].span.from_us : phases->first_start_us;
    limits_us[GF_IDLE_GAPS] = phases->last_free_start_us;
    limits_us[GF_IDLE_DEPENDENCIES] = phases->last_start_us;
    limits_us[GF_IDLE_TAIL] = limits_us[GF_IDLE_RETIRED] = GF_NEVER;
    for (int cause = 0; cause < GF_IDLE_RETIRED; cause++)
        limits_us[cause] = GF_MIN(limits_us[cause], usable_us);
}

static int by_start(const void *left, const void *right)
{
    const struct span *a = &((const struct booking *)left)->span;
    const struct span *b = &((const struct booking *)right)->span;

    return (a->from_us > b->from_us) - (a->from_us < b->from_us);
}

static void add_schedule(struct survey *survey, size_t index, struct gf_load *load)
{
    struct schedule *schedule = &survey->schedules[index];
    struct phases *phases = &survey->phases[survey->run->slots.items[index].session];
    int64_t limits_us[GF_IDLE_CAUSES], now_us = phases->whole.from_us;

    if (schedule->bookings.count)
        qsort(schedule->bookings.items, schedule->bookings.count, sizeof(struct booking), by_start);
    find_idle_limits(survey, index, limits_us);
    for (size_t i = 0; i < schedule->bookings.count; i++) {
        struct span busy = schedule->bookings.items[i].span;

        busy.from_us = GF_MAX(busy.from_us, now_us); /* attempts overlap on a shared card */
        busy.to_us = GF_MAX(busy.to_us, now_us);
        if (i && busy.from_us - now_us < NORMAL_GAP_US)
            load->idle_us[GF_IDLE_GAPS] += (double)(busy.from_us - now_us);
        else
            add_idle(load, (struct span){now_us, busy.from_us}, limits_us,
                     schedule->bookings.items[i].dependent);
        load->busy_us += (double)(busy.to_us - busy.from_us);
        phases->busy_us += (double)(busy.to_us - busy.from_us);
        add_to_bins(load->bin_busy_us, busy, survey->occupancy->wall_us);
        now_us = busy.to_us;
    }
    add_idle(load, (struct span){now_us, phases->whole.to_us}, limits_us, false);
    add_to_bins(load->bin_held_us, phases->whole, survey->occupancy->wall_us);
    load->held_us += (double)(phases->whole.to_us - phases->whole.from_us);
    load->attempts += schedule->bookings.count;
    phases->slots++;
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

static void add_up(struct survey *survey)
{
    struct gf_occupancy *occupancy = survey->occupancy;

    for (size_t i = 0; i < occupancy->lanes.count; i++) {
        const struct gf_lane *lane = &occupancy->lanes.items[i];

        gf_load_add(&occupancy->total, &lane->load);
        if (lane->slot->record.vendor)
            gf_load_add(&occupancy->cards, &lane->load);
    }
    for (size_t i = 0; i < survey->run->sessions.count; i++) {
        const struct phases *phases = &survey->phases[i];
        int64_t share_us = (int64_t)(phases->busy_us / (double)GF_MAX(phases->slots, 1));

        occupancy->longest_task_us += phases->longest_task_us;
        occupancy->lower_bound_us += GF_MAX(phases->longest_task_us, share_us);
    }
}

void gf_occupancy_measure(struct gf_occupancy *occupancy, const struct gf_snapshot *run)
{
    struct survey survey = {run, occupancy, gf_alloc(run->sessions.count, sizeof(struct phases)),
                            gf_alloc(run->slots.count, sizeof(struct schedule))};

    *occupancy =
        (struct gf_occupancy){.lane_of_slot = gf_alloc(run->slots.count, sizeof(uint32_t)),
                              .session_offset_us = gf_alloc(run->sessions.count, sizeof(int64_t))};
    lay_out_sessions(&survey);
    lay_out_lanes(occupancy, run);
    for (size_t id = 1; id < run->tasks.count; id++)
        survey_task(&survey, &run->tasks.items[id]);
    for (size_t i = 0; i < run->slots.count; i++) {
        const struct gf_snapshot_slot *slot = &run->slots.items[i];

        if (gf_in_pass(run, &run->sessions.items[slot->session])) {
            struct gf_load *load = &occupancy->lanes.items[occupancy->lane_of_slot[i]].load;

            add_schedule(&survey, i, load);
            add_samples(run, slot, load);
        }
        free(survey.schedules[i].bookings.items);
    }
    add_up(&survey);
    free(survey.phases);
    free(survey.schedules);
}

void gf_occupancy_free(struct gf_occupancy *occupancy)
{
    free(occupancy->lanes.items);
    free(occupancy->lane_of_slot);
    free(occupancy->session_offset_us);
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

const char *gf_slot_noun(const struct gf_occupancy *occupancy)
{
    return occupancy->has_cards ? "card" : "slot";
}

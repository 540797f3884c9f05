/* --foreground: places one task as a farm on this host would, with no lock and no journal. */
#include <stdlib.h>

#include "farm.h"
#include "gpufarm/farm/choice.h"
#include "gpufarm/farm/master.h"
#include "gpufarm/worker/foreground.h"
#include "hosts.h"
#include "orders.h"

/* Returns its index, or -1 after telling the user why not. */
static int64_t find_task(const struct gf_farm *farm)
{
    const struct gf_work *work = farm->work;
    size_t chosen = 0, unfinished = 0;
    uint32_t found = 0;

    for (uint32_t index = 0; index < work->ids.count; index++) {
        if (gf_choice_role(work->choice, index) == GF_ROLE_CHOSEN) {
            found = index;
            chosen++;
        } else {
            unfinished += gf_plan_runs(farm->plan, index);
        }
    }
    if (chosen != 1) {
        gf_say("--foreground runs one task, but '%s' means %zu", farm->config->foreground, chosen);
        return -1;
    }
    if (unfinished)
        gf_say("it waits for %zu task%s yet to run; starting it all the same", unfinished,
               unfinished == 1 ? " that has" : "s that have");
    return found;
}

static int look_around(struct gf_farm *farm, struct gf_devices *devices)
{
    GF_AUTO_BUFFER(view);
    struct gf_error err;

    if (!farm->config->cpu_slots)
        gf_devices_discover(devices);
    if (gf_view_describe(devices, &view, &err) < 0) {
        gf_say("%s", err.text);
        return -1;
    }
    farm->hosts = gf_hosts_create(&view, 1, farm->config->cpu_slots);
    return 0;
}

static int place(struct gf_farm *farm, const struct gf_task *task,
                 const struct gf_set *occupied_slots, struct gf_part *part)
{
    const struct gf_work *work = farm->work;
    struct gf_cluster *cluster = gf_hosts_cluster(farm->hosts);
    struct gf_error err;

    farm->sched =
        gf_scheduler_create(&farm->config->policy, work->list, &work->ids, work->run, cluster);
    GF_EACH (slot, occupied_slots)
        gf_cluster_mark_card(cluster, gf_cluster_card_id(cluster, 0, slot), GF_CARD_OCCUPIED);
    if (task->options->gpus && !farm->hosts->slot_count) {
        gf_hosts_explain_no_cards(farm->hosts);
        return -1;
    }
    if (gf_scheduler_check(farm->sched, task->options, &err) < 0) {
        gf_say("%s:%u: %s", gf_plan_source(farm->plan, task->source), task->line, err.text);
        return -1;
    }
    *part = gf_scheduler_place_alone(farm->sched, task->options);
    GF_EACH (slot, &part->cards) {
        GF_AUTO_FREE char *name = gf_slot_name(farm->hosts, 0, slot);

        if (gf_set_has(occupied_slots, slot))
            gf_say("%s is in use by another process, and no other is free", name);
    }
    return 0;
}

/* Exits if the task does not fit. */
static _Noreturn void start(struct gf_farm *farm, const struct gf_devices *devices, uint32_t index)
{
    const char *given = farm->config->run_dir;
    GF_AUTO_FREE char *run_dir =
        *given == '/' ? gf_strdup(given) : gf_format("%s/%s", farm->work->directory, given);
    GF_AUTO_FREE struct gf_message *welcome = gf_hosts_welcome_for(
        farm->hosts, 0, 0, 0,
        (struct gf_message){GF_WELCOME,
                            .texts = {farm->work->directory, run_dir, NULL, "foreground"}});
    struct gf_set occupied_slots = {0};
    struct gf_cards *cards = gf_foreground_open(devices, welcome, &occupied_slots);
    uint32_t id = farm->work->ids.items[index];
    struct gf_order order = {.farm_stop_unix_us = GF_NEVER,
                             .task_id = id,
                             .attempt = gf_run_task(farm->work->run, id)->attempts + 1,
                             .repeat = 1};
    struct gf_part part;

    if (place(farm, gf_task_at(farm, index), &occupied_slots, &part) < 0)
        exit(GF_EXIT_USAGE);

    struct gf_message message = gf_order_message(farm, index, &part, &order);

    gf_foreground_start(cards, welcome, &message);
}

int gf_foreground(const struct gf_config *config)
{
    struct gf_farm farm = {config, .plan = gf_plan_create(config)};
    GF_AUTO_FREE struct gf_devices *devices = gf_alloc(1, sizeof *devices);
    int64_t index;

    farm.work = gf_plan_work(farm.plan);
    if (gf_plan_load(farm.plan) == 0 && gf_plan_make(farm.plan) == 0 &&
        (index = find_task(&farm)) >= 0 && look_around(&farm, devices) == 0)
        start(&farm, devices, index);
    gf_plan_destroy(farm.plan);
    return GF_EXIT_USAGE;
}

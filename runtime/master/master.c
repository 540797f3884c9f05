/* The phases of a run, and who hears each message. */
#include "gpufarm/farm/master.h"

#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "gpufarm/base/units.h"
#include "gpufarm/farm/selftest.h"
#include "gpufarm/node/telemetry.h"
#include "gpufarm/transport/transport.h"
#include "hosts.h"
#include "orders.h"
#include "peers.h"
#include "provenance.h"
#include "requests.h"
#include "results.h"
#include "session.h"
#include "stopping.h"
#include "summary.h"

#define CHORES_INTERVAL_US (200 * GF_MILLISECOND)
#define JOURNAL_POLL_US (5 * GF_MILLISECOND)

enum phase { GATHERING, WELCOMING, RUNNING, FINISHING, OVER };

struct gf_master {
    struct gf_farm farm;
    struct gf_results *results;
    gf_flushes flushes;
    enum phase phase;
    int exit_status;
    int64_t stepped_us;
    int64_t next_chores_us;
    int rank_count;
    struct gf_buffer *views; /* of each rank, while they are gathered */
};

static void enter(struct gf_master *master, enum phase phase)
{
    master->phase = phase;
    master->stepped_us = gf_monotonic_us();
    if (phase == WELCOMING)
        gf_peers_excuse(master->farm.peers, master->stepped_us);
    if (phase != RUNNING)
        gf_peers_expect(master->farm.peers);
}

struct gf_master *gf_master_create(const struct gf_config *config, struct gf_transport *transport)
{
    struct gf_master *master = gf_alloc(1, sizeof *master);
    struct gf_farm *farm = &master->farm;

    master->rank_count = gf_transport_size(transport);
    master->views = gf_alloc(master->rank_count, sizeof *master->views);
    farm->config = config;
    farm->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    farm->unix_offset_us = gf_unix_us() - gf_monotonic_us();
    farm->plan = gf_plan_create(config);
    farm->work = gf_plan_work(farm->plan);
    farm->peers = gf_peers_create(transport, config->terms.silence_us);
    farm->stopping = gf_stopping_create(farm);
    farm->course = gf_stopping_course(farm->stopping);
    master->results = gf_results_create(farm);
    enter(master, GATHERING);
    return master;
}

void gf_master_destroy(struct gf_master *master)
{
    if (!master)
        return;
    free(master->flushes.items);
    gf_results_destroy(master->results);
    gf_summary_destroy(master->farm.summary);
    gf_stopping_destroy(master->farm.stopping);
    gf_scheduler_destroy(master->farm.sched);
    gf_hosts_destroy(master->farm.hosts);
    free(master->farm.peers);
    gf_plan_destroy(master->farm.plan);
    close(master->farm.wake_fd);
    free(master->views);
    free(master);
}

int gf_master_wake_fd(const struct gf_master *master)
{
    return master->farm.wake_fd;
}

int gf_master_exit_status(const struct gf_master *master)
{
    return master->exit_status;
}

static void hear_hello(struct gf_master *master, int rank, const struct gf_message *message)
{
    const char *file = message->texts[GF_HELLO_TASK_FILE],
               *own_file = master->farm.config->task_file;

    gf_buffer_add(&master->views[rank], message->body, message->body_size);
    if (master->exit_status)
        return;
    if (message->texts[GF_HELLO_FAILURE])
        gf_say("%s", message->texts[GF_HELLO_FAILURE]);
    else if (file && own_file && strcmp(file, own_file) != 0)
        gf_say("the ranks form one farm, but rank 0 was given %s and rank %d %s", own_file, rank,
               file);
    else
        return;
    master->exit_status = GF_EXIT_USAGE;
}

/* GF_READY, GF_CHECKED or GF_SAMPLED. */
static void hear_of_cards(const struct gf_farm *farm, int64_t now_us, int rank,
                          const struct gf_message *message)
{
    int host = farm->hosts->of_rank[rank];

    if (message->type == GF_READY) {
        GF_EACH (slot, (const struct gf_set *)message->body) {
            GF_AUTO_FREE char *name = gf_slot_name(farm->hosts, host, slot);

            gf_say("%s is in use by a process that is not this farm's, and gets work last", name);
            GF_APPLY(farm, now_us, GF_EVENT_OCCUPIED, .node = host, .card = slot);
        }
    } else if (message->type == GF_CHECKED) {
        int slot = *(const int *)message->body;

        gf_summary_add_fault(farm->summary, host, slot, message->texts[0]);
        GF_APPLY(farm, now_us, GF_EVENT_CHECKED, .node = host, .card = slot,
                 .healthy = !message->texts[0]);
    } else {
        const struct gf_sample *sample = message->body;
        struct gf_sample_record record = {
            farm->hosts->layouts[host]->host,
            sample->device,
            gf_unix_time_us(farm, gf_peers_time_us(farm->peers, rank, sample->time_us)),
            sample->busy_percent,
            sample->memory_bytes,
            sample->power_mw};

        gf_run_apply(farm->work->run, &(struct gf_record){GF_RECORD_SAMPLE, .sample = record});
        GF_APPLY(farm, now_us, sample->occupied ? GF_EVENT_OCCUPIED : GF_EVENT_UNOCCUPIED,
                 .node = host, .card = sample->device);
    }
}

void gf_master_receive(struct gf_master *master, int from, const struct gf_message *message)
{
    const struct gf_farm *farm = &master->farm;
    int64_t now_us = gf_monotonic_us();

    if (master->phase == OVER ||
        !gf_peers_hear(farm->peers, from, message, now_us, master->phase >= RUNNING))
        return;
    switch (message->type) {
    case GF_HELLO:
        hear_hello(master, from, message);
        break;
    case GF_READY:
    case GF_CHECKED:
    case GF_SAMPLED:
        hear_of_cards(farm, now_us, from, message);
        break;
    case GF_RUNNING:
    case GF_ENDED:
    case GF_LOGGED:
        gf_results_hear(master->results, now_us, from, message);
        break;
    case GF_RETURNED:
        GF_APPLY(farm, now_us, GF_EVENT_RETURNED, .lease = *(const uint64_t *)message->body);
        break;
    case GF_SIGNALLED:
        gf_stopping_signalled(farm->stopping, from, *(const int *)message->body);
        break;
    case GF_TROUBLE:
        gf_stopping_trouble(farm->stopping, message->texts[0]);
        break;
    default:
        break;
    }
}

static void lose_silent_ranks(struct gf_master *master, int64_t now_us)
{
    const struct gf_farm *farm = &master->farm;

    for (int rank = 0; (rank = gf_peers_lose_silent(farm->peers, rank, now_us)) >= 0;) {
        if (master->phase == GATHERING) {
            gf_say("rank %d never reported", rank);
            master->exit_status = GF_EXIT_BROKEN;
            continue;
        }
        gf_say("lost rank %d on %s: not heard from for %s. Its tasks run elsewhere", rank,
               farm->hosts->layouts[farm->hosts->of_rank[rank]]->host,
               gf_show_duration(farm->config->terms.silence_us).text);
        gf_results_abandon(master->results, now_us, rank);
    }
}

/* --self-test prints its table in place of the summary, and has its own exit status. */
static int judge_self_test(const struct gf_farm *farm, int farm_status)
{
    gf_show_status_line(NULL);
    if (farm_status == GF_EXIT_UNFINISHED) {
        gf_say("the self-test is unfinished (%s), and has no verdict", farm->course->reason);
        return farm_status;
    }

    int status = gf_self_test_judge(farm->config->task_file, farm->config->run_dir,
                                    (const struct gf_layout *const *)farm->hosts->layouts,
                                    farm->hosts->count);

    return status == GF_EXIT_DONE && farm_status == GF_EXIT_BROKEN ? farm_status : status;
}

/* Returns -1 once the ranks have been welcomed, and otherwise the exit status. */
static int begin(struct gf_master *master)
{
    struct gf_farm *farm = &master->farm;
    const struct gf_config *config = farm->config;
    struct gf_error err;

    if (!master->exit_status)
        farm->hosts = gf_hosts_create(master->views, master->rank_count, config->cpu_slots);
    for (int rank = 0; rank < master->rank_count; rank++)
        gf_buffer_free(&master->views[rank]);
    if (master->exit_status)
        return master->exit_status;
    if (config->show_slots)
        return gf_hosts_show_slots(farm->hosts, config->json);
    if (config->self_test && !farm->hosts->slot_count)
        return judge_self_test(farm, GF_EXIT_USAGE);
    if (config->self_test &&
        gf_self_test_write(config->task_file, farm->hosts->slot_count, &err) < 0) {
        gf_say("%s", err.text);
        return GF_EXIT_USAGE;
    }
    return gf_session_begin(farm);
}

static void end(struct gf_master *master, int exit_status)
{
    struct gf_farm *farm = &master->farm;
    bool ran = master->phase == FINISHING;

    exit_status = gf_session_end(farm, exit_status);
    if (ran && farm->config->self_test)
        exit_status = judge_self_test(farm, exit_status);
    else if (ran)
        gf_summary_close(farm->summary, gf_monotonic_us(), exit_status);
    if (exit_status == GF_EXIT_UNFINISHED)
        gf_stopping_requeue(farm->stopping);
    gf_peers_broadcast(farm->peers,
                       GF_MESSAGE(GF_EXIT, &(bool){!gf_peers_any_lost(farm->peers)}, NULL));
    master->exit_status = exit_status;
    master->phase = OVER;
}

/* Returns when it is next due. */
static int64_t run(struct gf_master *master, int64_t now_us)
{
    const struct gf_farm *farm = &master->farm;
    const struct gf_course *course = farm->course;

    gf_results_settle(master->results, now_us);

    bool answered = gf_requests_serve(farm, now_us);

    gf_stopping_review(farm->stopping, now_us);

    bool dispatched = gf_orders_dispatch(farm, &master->flushes, now_us);

    if (answered && (course->reason ? !gf_scheduler_progress(farm->sched).leases
                                    : dispatched && !course->keep_alive &&
                                          !gf_scheduler_has_work(farm->sched))) {
        enter(master, FINISHING);
        gf_peers_broadcast(farm->peers, GF_SIGNAL(GF_FINISH));
    }
    return answered && dispatched ? gf_scheduler_due_us(farm->sched) : now_us + JOURNAL_POLL_US;
}

int64_t gf_master_step(struct gf_master *master)
{
    const struct gf_farm *farm = &master->farm;
    int64_t now_us = gf_monotonic_us(), due_us = GF_NEVER;

    if (now_us - master->stepped_us > GF_FROZEN_US) {
        gf_peers_excuse(farm->peers, now_us);
        gf_stopping_suspended(farm->stopping, now_us, now_us - master->stepped_us);
    }
    master->stepped_us = now_us;
    if (now_us >= master->next_chores_us && master->phase != OVER) {
        master->next_chores_us = now_us + CHORES_INTERVAL_US;
        lose_silent_ranks(master, now_us);
        if (master->phase == RUNNING) {
            gf_provenance_record(&master->farm.provenance, farm->work->run, false);
            gf_summary_show_progress(farm->summary, now_us);
        }
    }
    if (master->phase == GATHERING && gf_peers_have_answered(farm->peers)) {
        int status = begin(master);

        if (status < 0)
            enter(master, WELCOMING);
        else
            end(master, status);
    }
    if (master->phase == WELCOMING && gf_peers_have_answered(farm->peers))
        enter(master, RUNNING);
    if (master->phase == RUNNING)
        due_us = run(master, now_us);
    if (master->phase == FINISHING && gf_peers_have_answered(farm->peers)) {
        gf_plan_review(farm->plan, !farm->course->reason);
        end(master, gf_stopping_exit_status(farm->stopping));
    }
    return GF_MIN(due_us, master->next_chores_us) - now_us;
}

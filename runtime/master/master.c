/* The phases of a run. */
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "gpufarm/run/journal.h"
#include "gpufarm/run/lock.h"
#include "housekeeper.h"
#include "notes.h"
#include "provenance.h"
#include "state.h"

#define CHORES_INTERVAL_US (200 * GF_MILLISECOND)
#define RECORD_POLL_US (5 * GF_MILLISECOND)

static void enter(struct gf_master *master, enum phase phase)
{
    master->phase = phase;
    master->now_us = master->stepped_us = gf_monotonic_us();
    if (phase != RUNNING)
        gf_peers_expect(master);
}

struct gf_master *gf_master_create(const struct gf_config *config, struct gf_transport *transport)
{
    struct gf_master *master = gf_alloc(1, sizeof *master);

    *master = (struct gf_master){.config = config,
                                 .transport = transport,
                                 .wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
                                 .unix_offset_us = gf_unix_us() - gf_monotonic_us(),
                                 .peer_count = gf_transport_size(transport),
                                 .plan.config = config,
                                 .stop_us = GF_NEVER,
                                 .keep_alive = config->keep_alive,
                                 .notes = gf_notes_create(),
                                 .on_terminal = isatty(STDERR_FILENO)};
    master->peers = gf_alloc(master->peer_count, sizeof *master->peers);
    enter(master, GATHERING);
    return master;
}

void gf_master_destroy(struct gf_master *master)
{
    if (!master)
        return;
    for (int rank = 0; rank < master->peer_count; rank++)
        gf_buffer_free(&master->peers[rank].view);
    for (size_t i = 0; i < master->failures.count; i++)
        free(master->failures.items[i].description);
    gf_notes_destroy(master->notes);
    gf_scheduler_destroy(master->sched);
    gf_map_free(&master->interruptions);
    gf_hosts_free(master);
    gf_plan_free(&master->plan);

    void *blocks[] = {master->peers,           master->run_dir,
                      master->doubts.items,    master->unrecorded.items,
                      master->stop_reason,     master->failures.items,
                      master->reply.text.data, master->slots.data,
                      master->cpus.data,       master->numa_nodes.data,
                      master->log.data};

    for (size_t i = 0; i < GF_COUNT(blocks); i++)
        free(blocks[i]);
    close(master->wake_fd);
    free(master);
}

int gf_master_wake_fd(const struct gf_master *master)
{
    return master->wake_fd;
}

int gf_master_exit_status(const struct gf_master *master)
{
    return master->exit_status;
}

static void close_session(struct gf_master *master)
{
    struct gf_error err;

    master->exit_status = gf_stopping_exit_status(master);

    struct gf_finish_record finish = {master->now_us + master->unix_offset_us, master->exit_status,
                                      master->stop_reason};

    gf_provenance_record(&master->provenance, master->journal, true);
    gf_run_apply(master->plan.run, &(struct gf_record){GF_RECORD_FINISH, .finish = finish});
    if (gf_journal_close(master->journal, &err) < 0) {
        gf_stopping_trouble(master, err.text);
        master->exit_status = GF_EXIT_BROKEN;
    }
    gf_console_summary(master);
}

static void end(struct gf_master *master)
{
    if (master->phase == FINISHING)
        close_session(master);
    gf_housekeeper_stop(master->housekeeper);
    gf_lock_release(master->lock);
    gf_stopping_requeue(master);
    gf_master_broadcast(master, GF_MESSAGE(GF_EXIT, &(bool){!master->any_lost}, NULL));
    master->phase = OVER;
}

static bool is_finished(const struct gf_master *master)
{
    if (master->reply.text.length)
        return false;
    if (master->stop_reason)
        return !gf_scheduler_progress(master->sched).leases;
    return !master->keep_alive && !gf_scheduler_has_work(master->sched);
}

static void run(struct gf_master *master)
{
    gf_results_settle(master);
    gf_requests_serve(master);
    gf_stopping_review(master);
    master->put_off = !gf_master_dispatch(master);
    if (!master->put_off && is_finished(master)) {
        enter(master, FINISHING);
        gf_master_broadcast(master, GF_SIGNAL(GF_FINISH));
    }
}

static void do_chores(struct gf_master *master)
{
    master->next_chores_us = master->now_us + CHORES_INTERVAL_US;
    gf_peers_watch(master);
    if (master->phase == RUNNING) {
        gf_provenance_record(&master->provenance, master->journal, false);
        gf_console_progress(master);
    }
}

static int64_t wait_us(const struct gf_master *master)
{
    int64_t due_us = master->next_chores_us;

    if (master->put_off || master->reply.text.length || master->unrecorded.count)
        return RECORD_POLL_US;
    if (master->phase == RUNNING)
        due_us = GF_MIN(due_us, gf_scheduler_due_us(master->sched));
    return due_us - master->now_us;
}

int64_t gf_master_step(struct gf_master *master)
{
    master->now_us = gf_monotonic_us();
    if (master->now_us - master->stepped_us > GF_FROZEN_US) {
        master->thawed_us = master->now_us;
        gf_stopping_suspended(master, master->now_us - master->stepped_us);
    }
    master->stepped_us = master->now_us;
    if (master->now_us >= master->next_chores_us && master->phase != OVER)
        do_chores(master);

    if (master->phase == GATHERING && !master->expected) {
        int status = master->exit_status ? master->exit_status : gf_master_begin(master);

        master->exit_status = GF_MAX(status, 0);
        if (status < 0)
            enter(master, WELCOMING);
        else
            end(master);
    }
    if (master->phase == WELCOMING && !master->expected)
        enter(master, RUNNING);
    if (master->phase == RUNNING)
        run(master);
    if (master->phase == FINISHING && !master->expected)
        end(master);
    return wait_us(master);
}

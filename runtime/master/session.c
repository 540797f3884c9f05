#include "session.h"

#include <assert.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>

#include "gpufarm/batch/batch.h"
#include "gpufarm/run/journal.h"
#include "gpufarm/run/lock.h"
#include "gpufarm/run/rundir.h"
#include "gpufarm/transport/network.h"
#include "hosts.h"
#include "housekeeper.h"
#include "provenance.h"

#define MAX_DEAD_SESSIONS 8
#define MAX_OPENING_BYTES ((size_t)2 << 20)

struct gf_session {
    const struct gf_farm *farm;
    int wake_fd;
    int64_t unix_offset_us;
    char token[64];
    struct gf_lock *lock;
    struct gf_housekeeper *housekeeper;
    struct gf_journal *journal;
    struct gf_provenance *provenance;
};

struct gf_session *gf_session_create(const struct gf_farm *farm, int wake_fd)
{
    struct gf_session *session = gf_alloc(1, sizeof *session);

    *session =
        (struct gf_session){farm, wake_fd, .unix_offset_us = gf_unix_us() - gf_monotonic_us()};
    return session;
}

void gf_session_unlock(struct gf_session *session)
{
    assert(!session->journal);
    gf_housekeeper_stop(session->housekeeper);
    gf_lock_release(session->lock);
}

void gf_session_destroy(struct gf_session *session)
{
    free(session);
}

int gf_session_lock(struct gf_session *session, struct gf_error *err)
{
    const struct gf_config *config = session->farm->config;
    struct gf_lock_terms terms = {.lease_us = config->terms.silence_us + config->terms.grace_us,
                                  .spans_hosts = gf_hosts_count(session->farm->hosts) > 1};

    session->lock = gf_lock_acquire(config->run_dir, &terms, err);
    if (session->lock && gf_run_dir_restrict(config->run_dir, config->task_file, err) == 0)
        session->housekeeper =
            gf_housekeeper_start(config->run_dir, session->lock, session->wake_fd, err);
    return session->housekeeper ? 0 : -1;
}

static void write_record(void *journal, const struct gf_record *record)
{
    gf_journal_append(journal, record);
}

/* Nothing runs yet, so it can wait for the disk instead of filling memory. */
static void write_opening_record(void *journal, const struct gf_record *record)
{
    gf_journal_append(journal, record);
    while (gf_journal_queued_bytes(journal) > MAX_OPENING_BYTES &&
           gf_journal_check(journal, &(struct gf_error){0}) == 0)
        gf_sleep_us(100);
}

static void record_opening(struct gf_session *session, uint32_t number)
{
    const struct gf_farm *farm = session->farm;
    const struct gf_config *config = farm->config;
    char *from_run = gf_directory_from_run(config->run_dir, farm->work->directory);
    struct gf_session_record record = {.number = number,
                                       .pass = farm->work->pass,
                                       .repeats = config->policy.repeats,
                                       .start_unix_us =
                                           gf_session_unix_us(session, config->start_us),
                                       .token = session->token,
                                       .task_file = config->task_file,
                                       .directory = farm->work->directory,
                                       .directory_from_run = from_run,
                                       .origin = farm->work->origin,
                                       .job_id = gf_batch_job_id(),
                                       .command_line = config->command_line,
                                       .version = PACKAGE_VERSION,
                                       .mpi_version = gf_network_version(),
                                       .per_gpu = config->per_gpu,
                                       .preload = config->terms.preload};

    gf_run_observe(farm->work->run, write_opening_record, session->journal);
    gf_run_apply(farm->work->run, &(struct gf_record){GF_RECORD_SESSION, .session = record});
    gf_hosts_record(farm->hosts, farm->work->run);
    gf_plan_record(farm->plan);
    gf_run_observe(farm->work->run, write_record, session->journal);
    free(from_run);
}

/* Of the sessions that were killed since the last one that ended in good order. */
static char *list_dead_tokens(const struct gf_run *run)
{
    size_t count;
    const struct gf_run_session *sessions = gf_run_sessions(run, &count);
    struct gf_buffer tokens = {0};

    gf_buffer_add_text(&tokens, "");
    for (size_t i = count; i-- > 0 && !sessions[i].finished && count - i <= MAX_DEAD_SESSIONS;)
        if (sessions[i].token)
            gf_buffer_printf(&tokens, "%s\n", sessions[i].token);
    return tokens.data;
}

int gf_session_open(struct gf_session *session, struct gf_error *err)
{
    const struct gf_farm *farm = session->farm;
    const char *job = gf_batch_is_managed() ? gf_batch_job_id() : NULL;
    uint32_t number = gf_run_session(farm->work->run) + 1;
    char run_dir[PATH_MAX];
    uint64_t token;

    assert(session->lock && !session->journal);
    if (getrandom(&token, sizeof token, 0) < 0)
        return gf_fail_errno(err, "cannot make a token for this start");
    if (!realpath(farm->config->run_dir, run_dir))
        return gf_fail_errno(err, "cannot use %s", farm->config->run_dir);
    if (!(session->journal = gf_journal_create(run_dir, number, session->wake_fd, err)))
        return -1;

    GF_AUTO_FREE char *dead_tokens = list_dead_tokens(farm->work->run);

    snprintf(session->token, sizeof session->token, "%016" PRIx64 "%s%s", token, job ? "@" : "",
             job ? job : "");
    session->provenance = gf_provenance_start();
    record_opening(session, number);
    gf_hosts_welcome(
        farm, number,
        &(struct gf_message){GF_WELCOME, .texts = {farm->work->directory, run_dir, NULL,
                                                   session->token, dead_tokens}});
    return 0;
}

int gf_session_close(struct gf_session *session, int exit_status, const char *reason,
                     struct gf_error *err)
{
    struct gf_run *run = session->farm->work->run;
    struct gf_journal *journal = session->journal;
    struct gf_finish_record finish = {gf_session_unix_us(session, gf_monotonic_us()), exit_status,
                                      reason};

    gf_provenance_record(&session->provenance, run, true);
    gf_run_apply(run, &(struct gf_record){GF_RECORD_FINISH, .finish = finish});
    gf_run_observe(run, NULL, NULL);
    session->journal = NULL;
    return gf_journal_close(journal, err);
}

int gf_session_check(struct gf_session *session, bool *is_lost, struct gf_error *err)
{
    const char *lost_lock = gf_housekeeper_lost_lock(session->housekeeper);

    *is_lost = lost_lock || gf_journal_is_gone(session->journal);
    return lost_lock ? gf_fail(err, "%s", lost_lock) : gf_journal_check(session->journal, err);
}

void gf_session_tend(struct gf_session *session)
{
    gf_provenance_record(&session->provenance, session->farm->work->run, false);
}

struct gf_journal *gf_session_journal(const struct gf_session *session)
{
    return session->journal;
}

struct gf_housekeeper *gf_session_housekeeper(const struct gf_session *session)
{
    return session->housekeeper;
}

const char *gf_session_token(const struct gf_session *session)
{
    return session->token;
}

int64_t gf_session_unix_us(const struct gf_session *session, int64_t monotonic_us)
{
    return monotonic_us == GF_NEVER ? GF_NEVER : monotonic_us + session->unix_offset_us;
}

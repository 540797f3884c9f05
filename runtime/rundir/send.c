/* The sender's side of control.h. */
#include "gpufarm/run/control.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "gpufarm/base/clock.h"
#include "gpufarm/base/error.h"
#include "gpufarm/base/exit.h"
#include "gpufarm/base/system.h"
#include "gpufarm/run/lock.h"
#include "gpufarm/run/rundir.h"
#include "mailbox.h"

#define FIRST_POLL_US (5 * GF_MILLISECOND)
#define LONGEST_POLL_US (100 * GF_MILLISECOND)
#define SILENT_FARM_US (800 * GF_MILLISECOND) /* for a farm that shows no sign of life */
#define LIVE_FARM_US (5 * GF_SECOND)
#define TAKEN_REQUEST_US (120 * GF_SECOND)

enum { NO_ANSWER_YET = -2, NO_ANSWER_EVER = -3 }; /* -1 is a failure, as everywhere */

struct delivery {
    const char *run_dir;
    int mailbox;
    struct gf_ticket ticket;
    int64_t start_us; /* of the present wait */
    size_t queue_ahead;
};

static int64_t waited_us(const struct delivery *delivery)
{
    return gf_monotonic_us() - delivery->start_us;
}

/* Waits a moment, unless the farm is gone or has had its time. */
static bool wait_more(const struct delivery *delivery, int64_t if_alive_us, int64_t if_silent_us)
{
    enum gf_life life = gf_lock_glance(delivery->run_dir);

    if (life == GF_LIFE_GONE ||
        waited_us(delivery) >= (life == GF_LIFE_ALIVE ? if_alive_us : if_silent_us))
        return false;
    gf_sleep_us(GF_MIN(FIRST_POLL_US + waited_us(delivery) / 4, LONGEST_POLL_US));
    return true;
}

static int fail_unheard(const struct delivery *delivery, struct gf_error *err)
{
    if (gf_lock_glance(delivery->run_dir) != GF_LIFE_ALIVE)
        return gf_fail(err, "no farm is running in %s", delivery->run_dir);
    return gf_fail(err,
                   "the farm in %s does not answer, so the request was withdrawn: it may be "
                   "starting, stopping or suspended",
                   delivery->run_dir);
}

/* Returns its descriptor. A farm takes its lock a moment before it opens its mailbox. */
static int find_mailbox(const struct delivery *delivery, struct gf_error *err)
{
    /* A dead farm's mailbox may still be there, and its successor would clear the request away. */
    if (gf_lock_glance(delivery->run_dir) == GF_LIFE_GONE)
        return fail_unheard(delivery, err);
    do {
        GF_AUTO_FREE char *path = gf_mailbox_path(delivery->run_dir);
        int mailbox = gf_mailbox_open(AT_FDCWD, path, O_RDONLY | O_DIRECTORY);

        if (mailbox >= 0)
            return mailbox;
        if (errno == EPERM || errno == EACCES)
            return gf_fail(err, "only the user who started the farm in %s can control it",
                           delivery->run_dir);
        if (errno != ENOENT)
            return gf_fail_errno(err, "cannot reach the farm in %s", delivery->run_dir);
    } while (wait_more(delivery, LIVE_FARM_US, SILENT_FARM_US));
    return fail_unheard(delivery, err);
}

static struct gf_ticket new_ticket(void)
{
    struct gf_ticket ticket;
    uint64_t unique;

    if (getentropy(&unique, sizeof unique) < 0)
        unique = getpid();
    snprintf(ticket.text, sizeof ticket.text, "%016" PRIx64 "%016" PRIx64, gf_unix_us(), unique);
    return ticket;
}

/* Returns 0, or -1 with errno. */
static int post(int mailbox, const char *ticket, const struct gf_request *request)
{
    struct gf_mail_name draft = gf_mail_name(ticket, GF_DRAFT);
    GF_AUTO_BUFFER(file);

    if (gf_mailbox_write(mailbox, gf_mail_name(ticket, GF_ANSWER), O_CREAT | O_EXCL, &file) < 0)
        return -1;
    gf_buffer_printf(&file, "%s %s%c%s%c", gf_verb_names[request->verb],
                     gf_buffer_text(&request->sender), '\0', gf_buffer_text(&request->name), '\0');
    gf_buffer_add(&file, request->body.data, request->body.length);
    if (gf_mailbox_write(mailbox, draft, O_CREAT | O_EXCL, &file) < 0)
        return -1;
    return renameat(mailbox, draft.text, mailbox, gf_mail_name(ticket, GF_REQUEST).text);
}

static bool remove_mail(const struct delivery *delivery, const char *suffix)
{
    return unlinkat(delivery->mailbox, gf_mail_name(delivery->ticket.text, suffix).text, 0) == 0;
}

/* Returns the answer's status, having appended its text, or one of the NO_ANSWER values. */
static int read_answer(const struct delivery *delivery, struct gf_buffer *text)
{
    struct gf_mail_name name = gf_mail_name(delivery->ticket.text, GF_ANSWER);
    GF_AUTO_BUFFER(file);

    if (gf_mailbox_read(delivery->mailbox, name, &file) < 0)
        return NO_ANSWER_EVER;
    if (!file.length || strlen(file.data) != file.length - 1 || !strchr(file.data, ' '))
        return NO_ANSWER_YET;
    gf_buffer_add_text(text, strchr(file.data, ' ') + 1);
    return (unsigned char)strtol(file.data, NULL, 10);
}

/* A farm that is working through other senders' requests earns more time. */
static bool queue_has_moved(struct delivery *delivery)
{
    GF_AUTO_FREE gf_tickets waiting = {0};
    size_t before = delivery->queue_ahead;

    gf_mailbox_list(delivery->mailbox, &waiting);
    delivery->queue_ahead = 0;
    for (size_t i = 0; i < waiting.count; i++)
        delivery->queue_ahead += strcmp(waiting.items[i].text, delivery->ticket.text) < 0;
    delivery->start_us = gf_monotonic_us();
    return delivery->queue_ahead < before;
}

static bool is_interrupted(const sigset_t *held)
{
    sigset_t pending;

    sigpending(&pending);
    sigandset(&pending, &pending, held);
    return !sigisemptyset(&pending);
}

/* Returns the answer's status; NO_ANSWER_YET if the farm has taken the request and not answered;
 * or -1 with 'err' filled if it could not be posted or has been withdrawn. */
static int offer(struct delivery *delivery, const struct gf_request *request, const sigset_t *held,
                 struct gf_buffer *answer, struct gf_error *err)
{
    int status;

    if (post(delivery->mailbox, delivery->ticket.text, request) < 0) {
        status = errno == ENOENT
                     ? fail_unheard(delivery, err)
                     : gf_fail_errno(err, "cannot leave a request in %s", delivery->run_dir);
        remove_mail(delivery, GF_DRAFT);
        return status;
    }
    queue_has_moved(delivery);
    while ((status = read_answer(delivery, answer)) == NO_ANSWER_YET && !is_interrupted(held))
        if (!wait_more(delivery, LIVE_FARM_US, SILENT_FARM_US) && !queue_has_moved(delivery))
            break;
    if (status >= 0)
        return status;
    return remove_mail(delivery, GF_REQUEST) ? fail_unheard(delivery, err) : NO_ANSWER_YET;
}

/* The farm has the request, so it cannot be withdrawn any more. */
static int await_answer(struct delivery *delivery, struct gf_buffer *answer)
{
    bool is_last_look = false;
    int status;

    delivery->start_us = gf_monotonic_us();
    while ((status = read_answer(delivery, answer)) == NO_ANSWER_YET && !is_last_look)
        is_last_look = !wait_more(delivery, TAKEN_REQUEST_US, 2 * LIVE_FARM_US);
    if (status >= 0)
        return status;
    gf_buffer_printf(answer,
                     "the farm in %s took the request but gave no answer: gpufarm-report shows "
                     "whether it took effect",
                     delivery->run_dir);
    return GF_EXIT_BROKEN;
}

/* Holds back the signals that would end this process, until its request is taken or withdrawn. */
static void hold_signals(sigset_t *held, sigset_t *before)
{
    static const int endings[] = {SIGHUP, SIGINT, SIGTERM};
    struct sigaction action;

    sigemptyset(held);
    for (size_t i = 0; i < GF_COUNT(endings); i++)
        if (sigaction(endings[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
            sigaddset(held, endings[i]);
    pthread_sigmask(SIG_BLOCK, held, before);
}

int gf_control_send(const char *run_dir, const struct gf_request *request, struct gf_buffer *answer,
                    struct gf_error *err)
{
    struct delivery delivery = {.run_dir = run_dir, .start_us = gf_monotonic_us()};
    GF_AUTO_CLOSE int mailbox = find_mailbox(&delivery, err);
    sigset_t held, before;

    if (mailbox < 0 || (request->file && gf_run_dir_restrict(run_dir, request->file, err) < 0))
        return -1;
    delivery.mailbox = mailbox;
    delivery.ticket = new_ticket();
    hold_signals(&held, &before);

    int status = offer(&delivery, request, &held, answer, err);

    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (status == NO_ANSWER_YET)
        status = await_answer(&delivery, answer);
    remove_mail(&delivery, GF_ANSWER);
    return status;
}

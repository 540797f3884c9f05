#include "housekeeper.h"

#include <poll.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "gpufarm/base/alloc.h"
#include "gpufarm/base/clock.h"
#include "gpufarm/base/error.h"
#include "gpufarm/base/exit.h"
#include "gpufarm/base/system.h"
#include "gpufarm/run/lock.h"

/* The mailbox is looked at more rarely once it has been quiet for a few looks. */
#define MAILBOX_INTERVAL_US (100 * GF_MILLISECOND)
#define QUIET_INTERVAL_US (400 * GF_MILLISECOND)
#define EAGER_LOOKS 20
#define LOCK_INTERVAL_US GF_SECOND

/* Says which side may touch the exchange: the master only while ASKED. */
enum { EMPTY, ASKED, ANSWERED };

struct gf_housekeeper {
    struct gf_lock *lock;
    struct gf_control *control;
    int wake_fd;
    int nudge_fd;
    pthread_t thread;
    atomic_bool stopping;
    atomic_bool lost_lock;
    struct gf_error loss; /* fixed before that is set */
    atomic_int turn;
    struct gf_exchange exchange;
};

static void deliver(struct gf_housekeeper *keeper, int status, const char *text)
{
    gf_control_reply(keeper->control, &keeper->exchange.request, status, text);
    gf_buffer_free(&keeper->exchange.answer);
    keeper->exchange = (struct gf_exchange){0};
    keeper->turn = EMPTY;
}

static void *keep_house(void *argument)
{
    struct gf_housekeeper *keeper = argument;
    int64_t refresh_us = gf_monotonic_us() + LOCK_INTERVAL_US;
    eventfd_t nudges;

    for (int64_t quiet_looks = 0;; quiet_looks++) {
        if (gf_poll(&(struct pollfd){keeper->nudge_fd, POLLIN, 0}, 1,
                    quiet_looks < EAGER_LOOKS ? MAILBOX_INTERVAL_US : QUIET_INTERVAL_US) > 0) {
            eventfd_read(keeper->nudge_fd, &nudges);
            quiet_looks = 0;
        }
        if (keeper->stopping)
            return NULL;
        if (keeper->turn == ANSWERED)
            deliver(keeper, keeper->exchange.status, gf_buffer_text(&keeper->exchange.answer));
        if (keeper->turn == EMPTY && !keeper->lost_lock &&
            gf_control_take(keeper->control, &keeper->exchange.request)) {
            keeper->turn = ASKED;
            eventfd_write(keeper->wake_fd, 1);
        }

        /* A mailbox that has gone is the first sign of a run directory that has. */
        if (!keeper->lost_lock &&
            (gf_monotonic_us() >= refresh_us || gf_control_is_missing(keeper->control))) {
            refresh_us = gf_monotonic_us() + LOCK_INTERVAL_US;
            keeper->lost_lock = gf_lock_refresh(keeper->lock, &keeper->loss) < 0;
            if (keeper->lost_lock)
                eventfd_write(keeper->wake_fd, 1);
        }
    }
}

struct gf_housekeeper *gf_housekeeper_start(const char *run_dir, struct gf_lock *lock, int wake_fd,
                                            struct gf_error *err)
{
    struct gf_control *control = gf_control_open(run_dir, err);

    if (!control)
        return NULL;

    struct gf_housekeeper *keeper = gf_alloc(1, sizeof *keeper);

    *keeper = (struct gf_housekeeper){lock, control, wake_fd, .nudge_fd = eventfd(0, EFD_CLOEXEC)};
    keeper->thread = gf_start_thread(keep_house, keeper);
    return keeper;
}

void gf_housekeeper_stop(struct gf_housekeeper *keeper)
{
    if (!keeper)
        return;
    keeper->stopping = true;
    eventfd_write(keeper->nudge_fd, 1);
    pthread_join(keeper->thread, NULL);
    if (keeper->turn == ASKED)
        deliver(keeper, GF_EXIT_UNFINISHED, "the farm has ended\n");
    else if (keeper->turn == ANSWERED)
        deliver(keeper, keeper->exchange.status, gf_buffer_text(&keeper->exchange.answer));
    gf_control_close(keeper->control);
    close(keeper->nudge_fd);
    free(keeper);
}

const char *gf_housekeeper_lost_lock(struct gf_housekeeper *keeper)
{
    return keeper->lost_lock ? keeper->loss.text : NULL;
}

struct gf_exchange *gf_housekeeper_exchange(struct gf_housekeeper *keeper)
{
    return keeper->turn == ASKED ? &keeper->exchange : NULL;
}

void gf_housekeeper_reply(struct gf_housekeeper *keeper)
{
    keeper->turn = ANSWERED;
    eventfd_write(keeper->nudge_fd, 1);
}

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
#include "gpufarm/run/control.h"
#include "gpufarm/run/lock.h"

/* The mailbox is looked at more rarely once it has been quiet for a few looks. */
#define MAILBOX_INTERVAL_US (100 * GF_MILLISECOND)
#define QUIET_INTERVAL_US (400 * GF_MILLISECOND)
#define EAGER_LOOKS 20
#define LOCK_INTERVAL_US GF_SECOND

/* Says which side may touch the request and the answer: the master only while ASKED. */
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
    atomic_int exchange;
    struct gf_request request;
    int status;
    char *answer;
};

static void deliver_answer(struct gf_housekeeper *keeper)
{
    if (keeper->exchange != ANSWERED)
        return;
    gf_control_reply(keeper->control, &keeper->request, keeper->status, keeper->answer);
    free(keeper->answer);
    keeper->answer = NULL;
    keeper->exchange = EMPTY;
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
        deliver_answer(keeper);
        if (keeper->exchange == EMPTY && !keeper->lost_lock &&
            gf_control_take(keeper->control, &keeper->request)) {
            keeper->exchange = ASKED;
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

    keeper->lock = lock;
    keeper->control = control;
    keeper->wake_fd = wake_fd;
    keeper->nudge_fd = eventfd(0, EFD_CLOEXEC);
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
    if (keeper->exchange == ASKED)
        gf_housekeeper_answer(keeper, GF_EXIT_UNFINISHED, "the farm has ended\n");
    deliver_answer(keeper);
    gf_control_close(keeper->control);
    close(keeper->nudge_fd);
    free(keeper);
}

const char *gf_housekeeper_lost_lock(struct gf_housekeeper *keeper)
{
    return keeper->lost_lock ? keeper->loss.text : NULL;
}

const struct gf_request *gf_housekeeper_request(struct gf_housekeeper *keeper)
{
    return keeper->exchange == ASKED ? &keeper->request : NULL;
}

void gf_housekeeper_answer(struct gf_housekeeper *keeper, int status, const char *text)
{
    keeper->status = status;
    keeper->answer = gf_strdup(text);
    keeper->exchange = ANSWERED;
    eventfd_write(keeper->nudge_fd, 1);
}

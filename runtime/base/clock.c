#include "gpufarm/base/clock.h"

#include <poll.h>
#include <time.h>

static int64_t read_clock(clockid_t clock)
{
    struct timespec now;

    clock_gettime(clock, &now);
    return gf_timespec_us(now);
}

int64_t gf_monotonic_us(void)
{
    return read_clock(CLOCK_MONOTONIC);
}

int64_t gf_unix_us(void)
{
    return read_clock(CLOCK_REALTIME);
}

int64_t gf_thread_cpu_us(void)
{
    return read_clock(CLOCK_THREAD_CPUTIME_ID);
}

int64_t gf_boot_us(void)
{
    return read_clock(CLOCK_BOOTTIME);
}

void gf_sleep_us(int64_t duration_us)
{
    gf_poll(NULL, 0, duration_us);
}

int gf_poll(struct pollfd *fds, unsigned long count, int64_t timeout_us)
{
    struct timespec timeout = {0};

    if (timeout_us > 0)
        timeout = (struct timespec){timeout_us / GF_SECOND, timeout_us % GF_SECOND * 1000};
    return ppoll(fds, count, timeout_us == GF_NEVER ? NULL : &timeout, NULL);
}

/* clock.h - time, in microseconds throughout the project. */
#ifndef GPUFARM_CLOCK_H
#define GPUFARM_CLOCK_H

#include <stdint.h>
#include <time.h>

#define GF_MILLISECOND INT64_C(1000)
#define GF_SECOND INT64_C(1000000)
#define GF_NEVER INT64_MAX

static inline int64_t gf_timespec_us(struct timespec time)
{
    return time.tv_sec * GF_SECOND + time.tv_nsec / 1000;
}

int64_t gf_monotonic_us(void);
int64_t gf_unix_us(void);
int64_t gf_thread_cpu_us(void);
int64_t gf_boot_us(void); /* what the start times in /proc count from */
void gf_sleep_us(int64_t duration_us);

struct pollfd;

/* poll(2) with a finer timeout, which may be negative (none left) or GF_NEVER. */
int gf_poll(struct pollfd *fds, unsigned long count, int64_t timeout_us);

#endif

/* checks.h - what the self-test concludes about a card. Performs no I/O. */
#ifndef GPUFARM_SELFTEST_CHECKS_H
#define GPUFARM_SELFTEST_CHECKS_H

#include "gpufarm/node/exercise.h"
#include "gpufarm/node/topology.h"
#include "gpufarm/run/attempt.h"

/* One task on the card: what the farm recorded, and what the task said itself. */
struct gf_round {
    bool ran;
    enum gf_outcome outcome;
    struct gf_cause cause;
    int64_t wall_us;
    struct gf_usage usage;
    unsigned flags;
    struct gf_exercise said;
};

struct gf_evidence {
    const struct gf_layout *host;
    int slot;
    struct gf_round work;
    struct gf_round after; /* once the first had been killed */
};

enum gf_check {
    GF_CHECK_UUID,
    GF_CHECK_CPUS,
    GF_CHECK_NUMA,
    GF_CHECK_MODE,
    GF_CHECK_WORK,
    GF_CHECK_MEMORY,
    GF_CHECK_BUSY,
    GF_CHECK_ENERGY,
    GF_CHECK_READING,
    GF_CHECK_FREED,
    GF_CHECK_TO_CARD,
    GF_CHECK_FROM_CARD,
    GF_CHECKS
};

/* A check that does not apply, or that an earlier failure has prevented, passes with no value. */
struct gf_finding {
    enum gf_grade { GF_PASSED, GF_NOTED, GF_FAILED } grade;
    char value[48];
    char explanation[640]; /* unless it passed: the cause, and then the remedy */
};

extern const char *const gf_check_names[GF_CHECKS];

/* 'cards' are all of the job's, among which 'card' is compared with its like. */
void gf_check_card(const struct gf_evidence *card, const struct gf_evidence *cards, size_t count,
                   struct gf_finding findings[GF_CHECKS]);

#endif

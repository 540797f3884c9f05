/* exercise.h - the task that the self-test runs on each card, and what that says in its log. */
#ifndef GPUFARM_EXERCISE_H
#define GPUFARM_EXERCISE_H

#include "gpufarm/base/set.h"
#include "gpufarm/node/gpu.h"

enum gf_fact {
    GF_FACT_FREE_BYTES, /* on the card, just after opening it */
    GF_FACT_TAKEN_BYTES,
    GF_FACT_TO_CARD_BYTES_PER_S,
    GF_FACT_FROM_CARD_BYTES_PER_S,
    GF_FACT_WORK_US, /* it kept the card busy for at least this long */
    GF_FACT_WRONG_WORDS,
    GF_FACT_READING_US,
    GF_FACT_LEAST_POWER_MW,
    GF_FACT_MOST_POWER_MW,
    GF_FACT_SHARES_COUNTERS, /* with another device, so that tasks get no energy */
    GF_FACT_NUMA_NODE,
    GF_FACTS
};

const char *gf_fact_name(enum gf_fact fact);

struct gf_exercise {
    int device_count;        /* that it could see */
    struct gf_device device; /* the first of them */
    struct gf_set cpus;      /* on which any of its threads might run */
    int64_t facts[GF_FACTS]; /* GF_UNKNOWN where it did not get that far */
    char problem[320];       /* what stopped it, or empty */
};

/* Overwrites 'log', which may be NULL. */
void gf_exercise_parse(char *log, struct gf_exercise *exercise);

#endif

/* cluster.h - the farm's nodes, and the books on their cards, cores and memory.
 *
 * No card's shares, no reserved memory and no core is ever booked twice. A task either uses its
 * cards' own cores as a pool, with whoever shares those cards, or holds certain cores alone; no
 * core is in both uses at once. Performs no I/O and reads no clock. */
#ifndef GPUFARM_CLUSTER_H
#define GPUFARM_CLUSTER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "gpufarm/base/set.h"

struct gf_cluster;
struct gf_error;
struct gf_layout;

struct gf_cluster *gf_cluster_create(void);
void gf_cluster_destroy(struct gf_cluster *cluster);

/* Nodes are numbered from 0 as they are added, and all come before the first search.
 * Borrows both arguments; 'ranks' has the rank of each of the layout's members. */
void gf_cluster_add_node(struct gf_cluster *cluster, const struct gf_layout *layout,
                         const int *ranks);

struct gf_cluster_totals {
    int cards;
    int usable_cards; /* not retired */
    bool cpu_slots;   /* they stand in for cards */
};

const struct gf_cluster_totals *gf_cluster_totals(const struct gf_cluster *cluster);

/* The memory of the smallest card that has this much, or INT64_MAX. */
int64_t gf_cluster_smallest_card(const struct gf_cluster *cluster, int64_t bytes);

/* A card has an index in its node, and an id that counts from 1 across the farm. */
struct gf_card_info {
    int node;
    int index;
    int rank;
    bool exclusive; /* it admits one process at a time */
};

int gf_cluster_card_id(const struct gf_cluster *cluster, int node, int index);
struct gf_card_info gf_cluster_card(const struct gf_cluster *cluster, int id);

enum gf_card_mark {
    GF_CARD_RETIRED = 1 << 0,    /* it takes no task ever again */
    GF_CARD_CHECKING = 1 << 1,   /* it takes no task for a moment */
    GF_CARD_RESTING = 1 << 2,    /* it takes no task, and is not worth waiting for */
    GF_CARD_OCCUPIED = 1 << 3,   /* a foreign process is using it, so it is chosen last */
    GF_CARD_UNRELIABLE = 1 << 4, /* its latest tasks have failed */
};

/* Replaces the card's marks. */
void gf_cluster_mark_card(struct gf_cluster *cluster, int id, unsigned marks);

/* Nothing is placed on this rank any more. Its cards are retired separately. */
void gf_cluster_lose_rank(struct gf_cluster *cluster, int rank);

/* The most tasks that automatic sharing puts on a card. */
#define GF_MAX_WAYS 8

/* What an automatically shared task is expected to use. Unlike a reservation, it decides only
 * whether the task may join others. */
struct gf_expected_usage {
    int ways; /* how many such tasks a card should run at once; under 2, it runs alone */
    float gpu_memory_bytes;
    float rss_bytes;
    float cpu_cores;
};

/* What a task asks of one node. */
struct gf_need {
    int gpus;
    int share;                /* of each card */
    int64_t gpu_memory_bytes; /* on each card */
    const char *model;        /* or NULL */
    int cores;                /* 0: its cards' own */
    int64_t memory_bytes;
    int avoided_card; /* an id, or 0 */
    unsigned avoided_marks;
    bool automatic; /* 'usage' decides whether it shares its card */
    struct gf_expected_usage usage;
};

/* What a task gets on one node. */
struct gf_part {
    int node;
    int rank;
    struct gf_set cards;
    struct gf_set cores;
    int64_t memory_bytes;
    int share;
    int64_t gpu_memory_bytes;
    struct gf_expected_usage usage; /* zero unless it shares automatically */
    int threads;                    /* its fair number of cores for each card */
    bool pooled;                    /* it uses its cards' own cores as a pool */
    bool lent_cores;                /* other tasks have some of those */
};

/* Resources that are kept for one task. Others may use them only if they end by 'clear_us'. */
struct gf_hold {
    struct gf_part part;
    int64_t clear_us; /* GF_NEVER when unknown, and then no other may */
};

/* What a task must respect, besides the books. */
struct gf_limits {
    const struct gf_hold *holds;
    size_t hold_count;
    int64_t end_us;   /* when it will have ended, or GF_NEVER */
    bool pack;        /* fill shared cards one by one, to leave whole ones for other tasks */
    bool out_of_turn; /* a task without a card borrows only cores that cards can do without */
};

/* Chooses a free part of one node, and books nothing. Returns -1 if there is none, and otherwise
 * a penalty: 0 for a part without drawbacks. */
int gf_cluster_fit(const struct gf_cluster *cluster, int node, const struct gf_need *need,
                   const struct gf_limits *limits, struct gf_part *part);

/* Whether the need fits some node once that is idle. If not, 'err' has the cause, unless NULL. */
bool gf_cluster_could_fit(const struct gf_cluster *cluster, const struct gf_need *need,
                          struct gf_error *err);

/* Everything that one task holds, a part for each node. */
struct gf_allocation {
    int64_t since_us;
    uint64_t number;      /* counts bookings */
    int64_t task_time_us; /* of its last card, when it was booked */
    float crowding;       /* once released: the mean number of tasks on that card */
    unsigned flags;       /* once released: GF_FLAG_SHARED_CARD and GF_FLAG_SHARED_CORES */
    int count;
    struct gf_part parts[];
};

/* Books parts that are free, for a task that is expected to end at 'end_us', or GF_NEVER.
 * The caller releases the allocation, and later frees it. */
struct gf_allocation *gf_cluster_book(struct gf_cluster *cluster, const struct gf_part *parts,
                                      int count, int64_t now_us, int64_t end_us);
void gf_cluster_release(struct gf_cluster *cluster, struct gf_allocation *allocation,
                        int64_t now_us);

/* A search places one task after another. It remembers the nodes that had no room, and passes
 * them over until something there is freed or a task asks for less. The caller frees it. */
struct gf_search;

struct gf_search *gf_search_create(const struct gf_cluster *cluster);
bool gf_search_find(struct gf_search *search, const struct gf_need *need,
                    const struct gf_limits *limits, struct gf_part *part);

/* Roughly how many cards have room, after a find. Counts no further than 'enough'. */
size_t gf_search_open_cards(const struct gf_search *search, size_t enough);

/* After a find has failed: chooses what to keep from other tasks as it drains, or returns false.
 * It stays on one node and takes free cards first, so a hold only ever gets closer to clear. */
bool gf_search_hold(struct gf_search *search, int64_t now_us, struct gf_hold *hold);

#endif

/* nodes.h - the books. Only cluster.c writes them; fit.c and search.c read them. */
#ifndef GPUFARM_CLUSTER_NODES_H
#define GPUFARM_CLUSTER_NODES_H

#include "gpufarm/base/alloc.h"
#include "gpufarm/base/clock.h"
#include "gpufarm/node/topology.h"
#include "gpufarm/schedule/cluster.h"
#include "gpufarm/tasks/task.h"

#define REMEMBERED_CHANGES 1024

struct card {
    int node;
    unsigned marks;
    bool home_overlaps; /* another card has some of the same cores */
    int tasks;
    int pooled_tasks;
    int automatic_tasks;
    int share;
    int64_t memory_bytes;
    struct gf_expected_usage usage; /* summed, but for 'ways', which is the latest task's */
    int64_t busy_until_us;          /* GF_NEVER when unknown */
    uint64_t card_shared_by;        /* the latest allocation that met another on it */
    uint64_t cores_shared_by;       /* the same for its cores */
    int64_t task_time_us;           /* 'tasks', integrated over time up to 'changed_us' */
    int64_t changed_us;
};

struct node {
    const struct gf_layout *layout;
    const int *ranks;
    int first_id;
    struct card *cards;
    struct gf_set open_cards; /* neither retired nor wholly booked */
    struct gf_set lost_members;
    struct gf_set spare_cores; /* no card's own */
    struct gf_set exclusive_cores;
    int64_t memory_bytes;
    int64_t expected_rss_bytes;
};

struct gf_cluster {
    GF_ARRAY(struct node) nodes;
    GF_ARRAY(struct card *) cards; /* by id, less 1 */
    GF_ARRAY(int64_t) card_sizes;  /* each once */
    struct gf_cluster_totals totals;
    uint64_t bookings;
    uint64_t markings;
    uint64_t changes;                      /* that may have made room */
    int changed_nodes[REMEMBERED_CHANGES]; /* a ring */
};

bool gf_card_suits(const struct node *node, int card, const struct gf_need *need);

/* As gf_cluster_fit, but as if the node were idle and had only these cards. */
bool gf_fit_idle(const struct gf_cluster *cluster, int node, const struct gf_need *need,
                 const struct gf_set *cards, struct gf_part *part);

#endif

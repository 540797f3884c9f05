/* hosts.h - the job's hosts: which ranks share one, and what each rank drives there.
 * Hosts are numbered as the cluster's nodes are. */
#ifndef GPUFARM_MASTER_HOSTS_H
#define GPUFARM_MASTER_HOSTS_H

#include "gpufarm/base/alloc.h"
#include "gpufarm/base/buffer.h"
#include "gpufarm/node/topology.h"

struct gf_farm;
struct gf_message;
struct gf_run;

/* Only hosts.c writes it. */
struct gf_hosts {
    int count;
    int slot_count;
    struct gf_layout **layouts; /* by host */
    GF_ARRAY(int) *ranks;       /* by host: the rank of each of its layout's members */
    int *of_rank;
    struct gf_buffer slots, cpus, numa_nodes; /* for gf_hosts_describe */
};

/* 'views' has each rank's view of its host. Tells the user of the hosts' warnings. */
struct gf_hosts *gf_hosts_create(const struct gf_buffer *views, int rank_count, int cpu_slots);

/* Accepts NULL. */
void gf_hosts_destroy(struct gf_hosts *hosts);

/* The caller owns it. */
struct gf_cluster *gf_hosts_cluster(const struct gf_hosts *hosts);

/* 'message' with the slots of one of a host's ranks. The caller frees it. */
struct gf_message *gf_hosts_welcome_for(const struct gf_hosts *hosts, int host, int member,
                                        uint32_t session, struct gf_message message);

/* Sends each rank its slots, with the texts in 'message'. */
void gf_hosts_welcome(const struct gf_farm *farm, uint32_t session,
                      const struct gf_message *message);

/* Applies a record for each slot. */
void gf_hosts_record(struct gf_hosts *hosts, struct gf_run *run);

/* Some cards and cores of a host, as lists such as "0-3". They last until the next call. */
struct gf_place_names {
    int slot; /* its first card; past the host's slots when it has no card */
    const char *host, *slots, *cpus, *numa_nodes;
};

struct gf_place_names gf_hosts_describe(struct gf_hosts *hosts, int host,
                                        const struct gf_set *cards, const struct gf_set *cores);

/* For messages. The caller frees it. */
char *gf_slot_name(const struct gf_hosts *hosts, int host, int slot);

void gf_hosts_explain_no_cards(const struct gf_hosts *hosts);

/* --show-slots. Returns the exit status. */
int gf_hosts_show_slots(struct gf_hosts *hosts, bool json);

#endif

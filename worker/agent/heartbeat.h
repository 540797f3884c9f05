/* heartbeat.h - a remote rank's proof that the master still counts on it. Each heartbeat that comes
 * back extends the rank's leases, always to an earlier time than the master would give them up. */
#ifndef GPUFARM_AGENT_HEARTBEAT_H
#define GPUFARM_AGENT_HEARTBEAT_H

#include <stdbool.h>
#include <stdint.h>

struct gf_heartbeat;
struct gf_set;
struct gf_transport;

/* Does nothing on the master's own rank. Released with free. */
struct gf_heartbeat *gf_heartbeat_create(struct gf_transport *transport, int64_t silence_us);

/* Lets the master align the clocks, then sends GF_READY with these slots. */
void gf_heartbeat_start(struct gf_heartbeat *heartbeat, const struct gf_set *occupied_slots);

/* Sends one if it is due. Returns when the next is. */
int64_t gf_heartbeat_tend(struct gf_heartbeat *heartbeat, int64_t now_us);

/* The heartbeat of 'sent_us' has come back. Returns when the leases now expire. */
int64_t gf_heartbeat_hear_echo(struct gf_heartbeat *heartbeat, int64_t sent_us);

/* The job has been suspended, so the master needs some time to answer. */
void gf_heartbeat_note_suspension(struct gf_heartbeat *heartbeat, int64_t now_us);

bool gf_heartbeat_is_overdue(const struct gf_heartbeat *heartbeat, bool finishing);

#endif

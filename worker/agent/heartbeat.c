#include "heartbeat.h"

#include "gpufarm/base/alloc.h"
#include "gpufarm/schedule/scheduler.h"
#include "gpufarm/transport/message.h"
#include "gpufarm/transport/protocol.h"
#include "gpufarm/transport/transport.h"

/* The master takes the quickest of these first heartbeats to align the clocks. */
#define OPENING_HEARTBEATS 6
#define HEARTBEATS_PER_SILENCE 8
#define MAX_INTERVAL_US (2 * GF_SECOND)

/* Before the welcome, the master may be reading stdin or waiting out a dead farm's lock. */
#define WELCOME_PATIENCE_US (1800 * GF_SECOND)

/* At the end it may be waiting for the disk, and a rank that left would have it killed. */
#define FAREWELL_SILENCES 5

struct gf_heartbeat {
    struct gf_transport *transport;
    int64_t silence_us;
    int64_t due_us;
    int64_t overdue_us; /* GF_NEVER on the master's rank */
    int echoes;
    struct gf_set occupied_slots;
};

struct gf_heartbeat *gf_heartbeat_create(struct gf_transport *transport, int64_t silence_us)
{
    struct gf_heartbeat *heartbeat = gf_alloc(1, sizeof *heartbeat);

    *heartbeat = (struct gf_heartbeat){transport, silence_us, GF_NEVER, .overdue_us = GF_NEVER};
    if (gf_transport_rank(transport) != GF_MASTER_RANK)
        heartbeat->overdue_us = gf_monotonic_us() + WELCOME_PATIENCE_US;
    return heartbeat;
}

static void beat(struct gf_heartbeat *heartbeat)
{
    int64_t now_us = gf_monotonic_us();

    gf_transport_send(heartbeat->transport, GF_MASTER_RANK,
                      GF_MESSAGE(GF_HEARTBEAT, &now_us, NULL));
    heartbeat->due_us =
        now_us + GF_MIN(heartbeat->silence_us / HEARTBEATS_PER_SILENCE, MAX_INTERVAL_US);
}

static void say_ready(struct gf_heartbeat *heartbeat)
{
    gf_transport_send(heartbeat->transport, GF_MASTER_RANK,
                      GF_MESSAGE(GF_READY, &heartbeat->occupied_slots, NULL));
}

void gf_heartbeat_start(struct gf_heartbeat *heartbeat, const struct gf_set *occupied_slots)
{
    heartbeat->occupied_slots = *occupied_slots;
    if (heartbeat->overdue_us == GF_NEVER)
        say_ready(heartbeat);
    else
        beat(heartbeat);
}

int64_t gf_heartbeat_tend(struct gf_heartbeat *heartbeat, int64_t now_us)
{
    if (now_us >= heartbeat->due_us)
        beat(heartbeat);
    return heartbeat->due_us;
}

/* Leases run from the sending, since the echo may have been long on its way. */
int64_t gf_heartbeat_hear_echo(struct gf_heartbeat *heartbeat, int64_t sent_us)
{
    int64_t expiry_us = sent_us + heartbeat->silence_us;

    heartbeat->overdue_us = GF_MAX(expiry_us, gf_monotonic_us() + GF_MILLISECOND);
    if (++heartbeat->echoes < OPENING_HEARTBEATS)
        beat(heartbeat);
    else if (heartbeat->echoes == OPENING_HEARTBEATS)
        say_ready(heartbeat);
    return expiry_us;
}

void gf_heartbeat_note_suspension(struct gf_heartbeat *heartbeat, int64_t now_us)
{
    heartbeat->overdue_us = GF_MAX(heartbeat->overdue_us, now_us + GF_FROZEN_US);
}

bool gf_heartbeat_is_overdue(const struct gf_heartbeat *heartbeat, bool finishing)
{
    int64_t patience_us = finishing ? FAREWELL_SILENCES * heartbeat->silence_us : 0;

    return gf_monotonic_us() - patience_us > heartbeat->overdue_us;
}

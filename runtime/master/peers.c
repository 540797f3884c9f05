#include "peers.h"

#include <assert.h>

#include "farm.h"
#include "gpufarm/transport/transport.h"

/* A rank that is settling in may be ending a dead farm's tasks, or loading a slow driver. */
#define SETTLING_US (120 * GF_SECOND)

/* Once tasks run, an offset moves only by less than the gap between two of them. */
#define CLOCK_STEP_US 100
#define CLOCK_DRIFT_US (GF_LONGEST_NAP_US + 10 * GF_MILLISECOND)

struct peer {
    bool expected;
    bool ready;
    bool said_bye;
    bool lost;
    bool has_clock;
    int64_t heard_us;
    int64_t clock_offset_us;
};

struct gf_peers {
    struct gf_transport *transport;
    int64_t silence_us;
    int64_t excused_us;
    int expected;
    bool any_lost;
    int count;
    struct peer of[];
};

struct gf_peers *gf_peers_create(struct gf_transport *transport, int64_t silence_us)
{
    int count = gf_transport_size(transport);
    struct gf_peers *peers = gf_alloc(1, sizeof *peers + count * sizeof(struct peer));

    *peers = (struct gf_peers){transport, silence_us, gf_monotonic_us(), .count = count};
    return peers;
}

void gf_peers_send(struct gf_peers *peers, int rank, const struct gf_message *message)
{
    assert(rank >= 0 && rank < peers->count);
    if (!peers->of[rank].lost)
        gf_transport_send(peers->transport, rank, message);
}

void gf_peers_broadcast(struct gf_peers *peers, const struct gf_message *message)
{
    for (int rank = 0; rank < peers->count; rank++)
        gf_peers_send(peers, rank, message);
}

static void set_expected(struct gf_peers *peers, struct peer *peer, bool expected)
{
    peers->expected += expected - peer->expected;
    peer->expected = expected;
}

/* The quickest heartbeat gives the offset, so that nothing appears to end after the master knew. */
static void set_clock(struct peer *peer, int64_t error_us, bool running)
{
    if (!peer->has_clock || (error_us < 0 && !running))
        peer->clock_offset_us += error_us;
    else if (error_us < 0)
        peer->clock_offset_us += GF_MAX(error_us, -CLOCK_STEP_US);
    else if (error_us > CLOCK_DRIFT_US)
        peer->clock_offset_us += CLOCK_STEP_US;
    peer->has_clock = true;
}

bool gf_peers_hear(struct gf_peers *peers, int rank, const struct gf_message *message,
                   int64_t now_us, bool running)
{
    struct peer *peer = &peers->of[rank];

    if (peer->lost)
        return false;
    peer->heard_us = now_us;
    peer->ready |= message->type == GF_READY;
    peer->said_bye |= message->type == GF_BYE;
    if (message->type == GF_HELLO || message->type == GF_READY || message->type == GF_BYE)
        set_expected(peers, peer, false);
    if (message->type == GF_HEARTBEAT) {
        set_clock(peer, now_us - gf_peers_time_us(peers, rank, *(const int64_t *)message->body),
                  running);
        gf_peers_send(peers, rank,
                      &(struct gf_message){GF_ECHO, message->body, message->body_size, {NULL}});
    }
    return true;
}

int64_t gf_peers_time_us(const struct gf_peers *peers, int rank, int64_t their_us)
{
    return their_us + peers->of[rank].clock_offset_us;
}

void gf_peers_expect(struct gf_peers *peers)
{
    for (int rank = 0; rank < peers->count; rank++)
        set_expected(peers, &peers->of[rank], !peers->of[rank].lost);
}

bool gf_peers_have_answered(const struct gf_peers *peers)
{
    return !peers->expected;
}

void gf_peers_excuse(struct gf_peers *peers, int64_t until_us)
{
    peers->excused_us = until_us;
}

/* By now the rank has ended its own tasks, if it still lives. */
int gf_peers_lose_silent(struct gf_peers *peers, int first, int64_t now_us)
{
    int64_t limit_us = peers->silence_us + peers->silence_us / 8 + GF_SECOND;

    for (int rank = first; rank < peers->count; rank++) {
        struct peer *peer = &peers->of[rank];
        int64_t silent_us = now_us - GF_MAX(peer->heard_us, peers->excused_us);

        if (rank == GF_MASTER_RANK || peer->lost || peer->said_bye ||
            silent_us <= limit_us + (peer->ready ? 0 : SETTLING_US))
            continue;
        gf_peers_send(peers, rank, GF_MESSAGE(GF_EXIT, &(bool){false}, NULL));
        peer->lost = peers->any_lost = true;
        set_expected(peers, peer, false);
        return rank;
    }
    return -1;
}

bool gf_peers_any_lost(const struct gf_peers *peers)
{
    return peers->any_lost;
}

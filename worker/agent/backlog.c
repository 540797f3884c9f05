/* The tasks that have been leased to this rank ahead of time, kept as they arrived. */
#include "state.h"

static struct gf_order *order_in(const struct gf_message *message)
{
    return (struct gf_order *)message->body;
}

void gf_backlog_add(struct gf_agent *agent, const struct gf_message *order)
{
    if (agent->backlog_start * 2 >= agent->backlog.length) {
        gf_buffer_drop(&agent->backlog, agent->backlog_start);
        agent->backlog_start = 0;
    }
    gf_message_put(&agent->backlog, order);
    agent->backlog_count++;
}

/* Moves on to the next order that is still there. */
static bool next(struct gf_agent *agent, size_t *offset, struct gf_message *message)
{
    for (bool at_start = *offset == agent->backlog_start;
         gf_message_next(&agent->backlog, offset, message);) {
        if (order_in(message)->lease)
            return true;
        if (at_start)
            agent->backlog_start = *offset;
    }
    return false;
}

static void forget(struct gf_agent *agent, const struct gf_message *message)
{
    order_in(message)->lease = 0;
    agent->backlog_count--;
}

/* Fills 'order' and points 'message' at it. The texts last until the next addition. */
bool gf_backlog_take(struct gf_agent *agent, uint32_t kind, struct gf_order *order,
                     struct gf_message *message)
{
    for (size_t offset = agent->backlog_start; next(agent, &offset, message);) {
        if (order_in(message)->kind == kind) {
            *order = *order_in(message);
            forget(agent, message);
            message->body = order;
            return true;
        }
    }
    return false;
}

/* A lease of 0 returns them all. True if one was asked for, and found. */
bool gf_backlog_return(struct gf_agent *agent, uint64_t lease)
{
    struct gf_message message;

    for (size_t offset = agent->backlog_start; next(agent, &offset, &message);) {
        if (!lease || order_in(&message)->lease == lease) {
            gf_agent_tell(agent, GF_MESSAGE(GF_RETURNED, &order_in(&message)->lease, NULL));
            forget(agent, &message);
            if (lease)
                return true;
        }
    }
    return false;
}

/* sweep.h - the last resort against processes that have outlived both their worker and its guard.
 * They are known by a mark that each inherits from its worker (see GF_MARK_LIMIT). A sweep blocks,
 * and returns false if some of them cannot be killed. */
#ifndef GPUFARM_AGENT_SWEEP_H
#define GPUFARM_AGENT_SWEEP_H

#include <stdbool.h>
#include <stdint.h>

/* For the worker that starts with 'lease', in the session that has this token. */
uint64_t gf_sweep_mark(const char *token, uint64_t lease);

bool gf_sweep_worker(uint64_t mark);

/* Workers that are still there get 'grace_us' to stop their tasks themselves. */
bool gf_sweep_session(const char *token, int64_t grace_us);

#endif

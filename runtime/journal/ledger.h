/* ledger.h - what each record does to the state of the tasks. Zero is empty. */
#ifndef GPUFARM_LEDGER_H
#define GPUFARM_LEDGER_H

#include "gpufarm/base/map.h"
#include "gpufarm/run/history.h"

struct gf_ledger {
    GF_ARRAY(struct gf_history_task) tasks; /* by id - 1 */
    GF_ARRAY(uint32_t) transient; /* ids that this session made running, blocked or stale */
    /* Hashed by key; NULL until asked for. A gf_map would take three times the memory. */
    uint32_t *ids;
    struct gf_strings scripts;
    uint32_t pass;
    uint32_t repeats;
    uint64_t highest_credible_id; /* the caller keeps it up to date */
};

void gf_ledger_free(struct gf_ledger *ledger);

void gf_ledger_begin_session(struct gf_ledger *ledger, const struct gf_session_record *session);
void gf_ledger_end_session(struct gf_ledger *ledger);

/* Returns false, having changed no task, for a record that makes no sense. */
bool gf_ledger_apply(struct gf_ledger *ledger, const struct gf_record *record);

/* As gf_history_task and gf_history_find. */
const struct gf_history_task *gf_ledger_task(const struct gf_ledger *ledger, uint32_t id);
uint32_t gf_ledger_find(struct gf_ledger *ledger, uint64_t key);

#endif

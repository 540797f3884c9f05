/* farm.h - the parts of a master. master.c and session.c create them, and all others only read this
 * struct. Each part hides its own state, and calls only those that are listed before it. */
#ifndef GPUFARM_MASTER_FARM_H
#define GPUFARM_MASTER_FARM_H

#include "gpufarm/base/error.h"
#include "gpufarm/base/exit.h"
#include "gpufarm/base/text.h"
#include "gpufarm/farm/config.h"
#include "gpufarm/farm/plan.h"
#include "gpufarm/transport/message.h"

struct gf_farm {
    const struct gf_config *config;
    int wake_fd;            /* signalled for a request, a complete flush, or trouble */
    int64_t unix_offset_us; /* from the monotonic clock */
    struct gf_plan *plan;
    const struct gf_work *work; /* the plan's */
    struct gf_peers *peers;
    struct gf_hosts *hosts;     /* once every rank has reported */
    struct gf_scheduler *sched; /* once the task file has been read */
    struct gf_lock *lock;
    struct gf_housekeeper *housekeeper;
    struct gf_journal *journal; /* only to flush and ask: records go to the run */
    struct gf_provenance *provenance;
    struct gf_stopping *stopping;
    const struct gf_course *course; /* what that has decided */
    struct gf_summary *summary;
};

static inline const struct gf_task *gf_task_at(const struct gf_farm *farm, uint32_t index)
{
    return &farm->work->list->tasks.items[index];
}

static inline int64_t gf_unix_time_us(const struct gf_farm *farm, int64_t monotonic_us)
{
    return monotonic_us == GF_NEVER ? GF_NEVER : monotonic_us + farm->unix_offset_us;
}

#define GF_APPLY(farm, now_us, ...)                                                                \
    gf_scheduler_apply((farm)->sched, now_us, &(struct gf_event){.type = __VA_ARGS__})

#endif

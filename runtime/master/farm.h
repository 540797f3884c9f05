/* farm.h - the parts of a master. Each pointer is set once, and each part hides its own state.
 * A part calls only those that are listed before it. */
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
    struct gf_plan *plan;
    const struct gf_work *work; /* the plan's */
    struct gf_peers *peers;
    struct gf_hosts *hosts;     /* once every rank has reported */
    struct gf_scheduler *sched; /* once the task file has been read */
    struct gf_session *session;
    struct gf_stopping *stopping;
    struct gf_summary *summary;
};

static inline const struct gf_task *gf_task_at(const struct gf_farm *farm, uint32_t index)
{
    return &farm->work->list->tasks.items[index];
}

#define GF_APPLY(farm, now_us, ...)                                                                \
    gf_scheduler_apply((farm)->sched, now_us, &(struct gf_event){.type = __VA_ARGS__})

#endif

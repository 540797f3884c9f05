#include "gpufarm/env.h"
#include "gpufarm/message.h"
#include "gpufarm/worker.h"

void gf_export_task(struct gf_env *env, const struct gf_message *order)
{
    const struct gf_order *task = order->body;
    const char *name = order->texts[GF_ORDER_NAME];

    gf_env_export_int(env, "GPUFARM_TASK_ID", task->task_id);
    gf_env_export_int(env, "GPUFARM_ATTEMPT", task->attempt);
    gf_env_export_int(env, "GPUFARM_REPEAT", task->repeat);
    gf_env_export(env, "GPUFARM_TASK_NAME", name ? name : "");
}

#include "gpufarm/base/env.h"
#include "gpufarm/worker/worker.h"

/* Rounded down, so that a program which trusts it is never late. */
static void export_deadline(struct gf_env *env, const struct gf_order *task)
{
    static const char name[] = "GPUFARM_DEADLINE";
    int64_t stop_us = task->farm_stop_unix_us;

    if (task->timeout_us)
        stop_us = GF_MIN(stop_us, gf_unix_us() + task->timeout_us);
    if (stop_us != GF_NEVER)
        gf_env_export_int(env, name, stop_us / GF_SECOND);
    else if (gf_env_get(env, name))
        gf_env_export(env, name, NULL);
}

void gf_export_task(struct gf_env *env, const struct gf_message *order)
{
    const struct gf_order *task = order->body;
    const char *name = order->texts[GF_ORDER_NAME];

    gf_env_export_int(env, "GPUFARM_TASK_ID", task->task_id);
    gf_env_export_int(env, "GPUFARM_ATTEMPT", task->attempt);
    gf_env_export_int(env, "GPUFARM_REPEAT", task->repeat);
    gf_env_export(env, "GPUFARM_TASK_NAME", name ? name : "");
    export_deadline(env, task);
}

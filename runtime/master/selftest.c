#include "selftest.h"

#include <stdlib.h>

#include "gpufarm/farm/selftest.h"
#include "state.h"

int gf_master_prepare_self_test(const struct gf_master *master)
{
    struct gf_error err;

    if (!master->slot_count)
        return -1;
    if (gf_self_test_write(master->config->task_file, master->slot_count, &err) == 0)
        return 0;
    gf_say("%s", err.text);
    return -1;
}

int gf_master_judge_self_test(const struct gf_master *master)
{
    /* A farm that could not start has said why, unless it had no card. */
    if (!master->hosts.count || (master->slot_count && !master->session))
        return master->exit_status;
    if (master->exit_status == GF_EXIT_UNFINISHED) {
        gf_say("the self-test is unfinished (%s), and has no verdict", master->stop_reason);
        return GF_EXIT_UNFINISHED;
    }

    const struct gf_layout **layouts = gf_alloc(master->hosts.count, sizeof *layouts);

    for (size_t i = 0; i < master->hosts.count; i++)
        layouts[i] = master->hosts.items[i].layout;

    int status = gf_self_test_judge(master->config->task_file, master->config->run_dir, layouts,
                                    master->hosts.count);

    free(layouts);
    return status == GF_EXIT_DONE && master->exit_status == GF_EXIT_BROKEN ? GF_EXIT_BROKEN
                                                                           : status;
}

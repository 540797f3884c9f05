/* gpufarm: one rank of a farm. */
#include <signal.h>
#include <stdio.h>

#include "gpufarm/base/clock.h"
#include "gpufarm/base/env.h"
#include "gpufarm/base/error.h"
#include "gpufarm/base/exit.h"
#include "gpufarm/batch/binding.h"
#include "gpufarm/batch/launch.h"
#include "gpufarm/farm/config.h"
#include "gpufarm/farm/master.h"
#include "gpufarm/farm/plan.h"
#include "gpufarm/farm/selftest.h"
#include "gpufarm/node/topology.h"
#include "gpufarm/run/rundir.h"
#include "gpufarm/transport/network.h"
#include "options.h"
#include "rank.h"

/* What needs no farm is done by the first rank alone. */
static int answer(enum gf_parsed parsed, const struct gf_config *config, const struct gf_error *err)
{
    if (parsed == GF_PARSED_BAD) {
        gf_say("%s", err->text);
        return GF_EXIT_USAGE;
    }
    if (parsed == GF_PARSED_RUN)
        return config->foreground ? gf_foreground(config) : gf_dry_run(config);
    if (parsed == GF_PARSED_HELP)
        gf_options_print_help();
    else
        printf("gpufarm %s (%s)\n", PACKAGE_VERSION, gf_network_version());
    return GF_EXIT_DONE;
}

static int run(const struct gf_config *config, struct gf_launch *launch, char **argv,
               const struct gf_env *inherited)
{
    static struct gf_binding binding;

    if (launch->is_repairable && launch->rank == 0) {
        gf_view_binding(&binding);
        launch->partial = !config->cpu_slots && gf_launch_is_partial(launch, &binding);
    }

    bool needs_repair = launch->unusable || (launch->partial && launch->ranks == 1);
    int status = needs_repair ? GF_RANK_NEEDS_REPAIR : gf_rank_run(config, launch, inherited);

    return status == GF_RANK_NEEDS_REPAIR ? gf_launch_repair(launch, &binding, argv, inherited)
                                          : status;
}

int main(int argc, char **argv)
{
    int64_t start_us = gf_monotonic_us();
    struct gf_launch launch = gf_launch_detect();
    struct gf_config config;
    struct gf_error err;
    enum gf_parsed parsed = gf_options_parse(argc, argv, &config, &err);
    GF_AUTO_FREE char *own_tasks =
        config.self_test && launch.rank == 0 ? gf_self_test_name() : NULL;

    config.task_file = own_tasks ? own_tasks : config.task_file;

    GF_AUTO_FREE char *run_dir =
        config.task_file && !config.run_dir ? gf_run_dir_for(config.task_file) : NULL;
    GF_AUTO_FREE char *command_line = gf_options_quote("", argv, false);
    GF_AUTO_FREE char *resume_command = gf_options_quote(launch.command, argv, true);
    GF_AUTO_ENV(inherited, environ); /* as it is before MPI adds to it */

    config.environment = launch.is_step ? NULL : &inherited;
    config.only = config.foreground ? config.foreground : config.only;
    config.start_us = start_us;
    config.run_dir = run_dir ? run_dir : config.run_dir;
    config.command_line = command_line;
    config.resume_command = resume_command;
    signal(SIGCHLD, SIG_DFL); /* a parent that ignores it would take away every exit status */
    if (parsed != GF_PARSED_RUN || config.foreground || (config.dry_run && !config.show_slots))
        return gf_launch_is_first(&launch) ? answer(parsed, &config, &err) : GF_EXIT_DONE;
    return run(&config, &launch, argv, &inherited);
}

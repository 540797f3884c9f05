#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>

#include "commands.h"
#include "gpufarm/base/error.h"
#include "gpufarm/base/exit.h"
#include "gpufarm/base/system.h"

static enum gf_vendor vendor_named(const char *name)
{
    return strcmp(name, "amd") == 0 ? GF_VENDOR_AMD : GF_VENDOR_NVIDIA;
}

static int obey(int argc, char **argv)
{
    const char *hip_list = getenv("HIP_VISIBLE_DEVICES"); /* only a task on AMD cards has one */

    if (argc == 3 && strcmp(argv[1], "list") == 0)
        return list(vendor_named(argv[2]), &(struct gf_device){0});
    if (argc == 4 && strcmp(argv[1], "check") == 0)
        return check(vendor_named(argv[2]), argv[3]);
    if (argc >= 2 && strcmp(argv[1], "exercise") == 0)
        return exercise(hip_list && *hip_list ? GF_VENDOR_AMD : GF_VENDOR_NVIDIA,
                        argc > 2 ? argv + 2 : NULL);
    gf_say("usage: gf-probe list nvidia|amd, check nvidia|amd PCI, or exercise [COMMAND...]");
    return GF_EXIT_USAGE;
}

int main(int argc, char **argv)
{
    /* Dying of a signal to the whole job would look like a fault of the card. */
    for (int number = 1; number < SIGSYS; number++)
        if (gf_is_stop_signal(number))
            signal(number, SIG_IGN);
    prctl(PR_SET_PDEATHSIG, SIGKILL);

    /* Runtimes' exit handlers are slow, and can crash after an error. */
    _exit(obey(argc, argv));
}

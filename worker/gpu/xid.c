#include "xid.h"

#include <stddef.h>

#include "gpufarm/base/clock.h"

#define XID_EVENTS 0x8
#define WAIT_MS 2000

bool gf_xid_subscribe(const struct gf_nvml *nvml, void *card, void **events)
{
    return nvml->create_events && nvml->register_events && nvml->wait_for_event &&
           (*events || nvml->create_events(events) == 0) &&
           nvml->register_events(card, XID_EVENTS, *events) == 0;
}

/* These follow a program's own bad access or endless kernel, or its being killed. */
static bool is_programs_fault(unsigned long long xid)
{
    return xid == 13 || xid == 31 || xid == 43 || xid == 45 || xid == 68 || xid == 109;
}

void *gf_xid_wait(const struct gf_nvml *nvml, void *events)
{
    struct gf_nvml_event event = {0};
    int error = nvml->wait_for_event(events, &event, WAIT_MS);

    if (error && error != GF_NVML_TIMEOUT)
        gf_sleep_us(WAIT_MS * GF_MILLISECOND);
    return error || is_programs_fault(event.xid) ? NULL : event.device;
}

/* The health check: opens a card, writes to its memory and reads that back. */
#include <string.h>

#include "commands.h"
#include "gpufarm/base/error.h"

#define CHECK_WORDS (1 << 18)

/* A card that is full or taken is not broken. */
static int judge(const char *action, int error)
{
    report_error(action, error);
    return error == ERROR_OUT_OF_MEMORY || error == ERROR_DEVICE_TAKEN ||
                   (error >= ERROR_STUB_LIBRARY && error <= ERROR_NEEDS_NEWER_DRIVER)
               ? GF_PROBE_UNDECIDED
               : GF_PROBE_FAILED;
}

static int check_memory(const struct runtime *calls)
{
    static uint32_t written[CHECK_WORDS], read_back[CHECK_WORDS];
    void *memory;
    int error;

    for (uint32_t i = 0; i < CHECK_WORDS; i++)
        written[i] = ~i * 2654435761U;
    if ((error = calls->allocate(&memory, sizeof written)))
        return judge("allocating memory", error);
    if ((error = calls->copy(memory, written, sizeof written, COPY_TO_DEVICE)))
        return judge("writing to its memory", error);
    if ((error = calls->copy(read_back, memory, sizeof written, COPY_TO_HOST)))
        return judge("reading its memory", error);
    if (memcmp(written, read_back, sizeof written) == 0)
        return GF_PROBE_OK;
    ANSWER("problem\t%s", "its memory did not keep what was written");
    return GF_PROBE_FAILED;
}

int check(enum gf_vendor vendor, const char *pci)
{
    struct gf_device device;
    struct gf_error err;
    int error;

    ANSWER("%s", "testing");

    const struct runtime *calls = load_runtime(vendor, TO_CHECK, &err);

    if (!calls)
        return GF_PROBE_UNDECIDED;
    if ((error = calls->open(0)) || (error = read_pci_id(0, &device)))
        return judge("opening it", error);
    if (strcmp(device.pci, pci) == 0)
        return check_memory(calls);
    ANSWER("problem\tthe driver now gives its number to the card at %s", device.pci);
    return GF_PROBE_FAILED;
}

/* gpu-task - a task for stand-in cards; tests/e2e/standins.py describes its options. */
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../../worker/gpu/library.h"
#include "cards.h"
#include "gpufarm/base/clock.h"
#include "gpufarm/base/error.h"

struct options {
    const char *vendor;
    size_t bytes;
    double seconds;
    const char *until;
};

static struct options read_options(int argc, char **argv)
{
    static const struct option known[] = {{"vendor", 1, NULL, 'v'}, {"mib", 1, NULL, 'm'},
                                          {"busy", 1, NULL, 'b'},   {"seconds", 1, NULL, 's'},
                                          {"until", 1, NULL, 'u'},  {0}};
    static struct text first_vendor;
    struct options options = {.vendor = first_vendor.value};

    first_vendor = card_text(0, "vendor");
    for (int option; (option = getopt_long(argc, argv, "", known, NULL)) != -1;) {
        if (option == 'v')
            options.vendor = optarg;
        else if (option == 'm')
            options.bytes = strtoull(optarg, NULL, 10) << 20;
        else if (option == 'b')
            setenv("STANDIN_BUSY", optarg, 1);
        else if (option == 's')
            options.seconds = strtod(optarg, NULL);
        else if (option == 'u')
            options.until = optarg;
        else
            exit(2);
    }
    return options;
}

static int use_cards(const struct options *options)
{
    int count, error = runtime_start(options->vendor);
    void *memory;

    runtime_count(&count);
    for (int ordinal = 0; ordinal < count && !error; ordinal++) {
        error = card_is(runtime_card(ordinal), "fault", "flaky") ? UNKNOWN_ERROR
                                                                 : runtime_open(ordinal);
        if (!error && options->bytes)
            error = runtime_allocate(&memory, options->bytes);
    }
    for (int ordinal = 0; ordinal < count; ordinal++)
        printf("%s%s", card_text(runtime_card(ordinal), "uuid").value,
               ordinal + 1 < count ? " " : "\n");
    fflush(stdout);
    return error;
}

int main(int argc, char **argv)
{
    struct options options = read_options(argc, argv);
    bool amd = strcmp(options.vendor, "amd") == 0;
    struct gf_error err;

    /* Inside a pid namespace, a mapped runtime is what marks a card's user. */
    gf_library_load((const char *[]){amd ? "libamdhip64.so.7" : "libcuda.so.1", NULL},
                    &(struct gf_symbol){0}, &err);

    int error = use_cards(&options);

    if (error) {
        fprintf(stderr, "%s error: %s\n", amd ? "HIP" : "CUDA", runtime_error_text(error));
        return 1;
    }
    gf_sleep_us((int64_t)(options.seconds * GF_SECOND));
    while (options.until && access(options.until, F_OK) < 0)
        gf_sleep_us(10 * GF_MILLISECOND);
    return 0;
}

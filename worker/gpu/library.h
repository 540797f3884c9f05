/* library.h - loads a vendor's library into a table of calls. It is never unloaded. */
#ifndef GPUFARM_LIBRARY_H
#define GPUFARM_LIBRARY_H

#include <stdbool.h>

struct gf_error;

/* Tables of these end in a zeroed one. */
struct gf_symbol {
    void *call;           /* the address of a function pointer */
    const char *names[2]; /* the second is an older name, or NULL */
    bool optional;        /* if absent, the pointer is NULL */
};

/* Loads the first of 'files', which end in NULL, that exists. Returns 0, or -1 with 'err' filled
 * and errno ENOENT if none does. */
int gf_library_load(const char *const *files, const struct gf_symbol *symbols,
                    struct gf_error *err);

#endif

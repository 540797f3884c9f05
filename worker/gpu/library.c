#include "library.h"

#include <dlfcn.h>
#include <errno.h>
#include <string.h>

#include "gpufarm/base/error.h"
#include "gpufarm/base/text.h"

static void *open_first(const char *const *files, struct gf_error *err)
{
    int cause = ENOENT;

    gf_fail(err, "%s is not installed", *files);
    for (; *files; files++) {
        void *library = dlopen(*files, RTLD_NOW | RTLD_LOCAL);

        if (library)
            return library;

        /* A library that is there but cannot be loaded makes a better explanation. */
        const char *problem = dlerror();

        if (!gf_starts_with(problem, *files) || !strstr(problem, strerror(ENOENT))) {
            gf_fail(err, "cannot load %s: %s", *files, problem);
            cause = ELIBBAD;
        }
    }
    errno = cause;
    return NULL;
}

int gf_library_load(const char *const *files, const struct gf_symbol *symbols, struct gf_error *err)
{
    void *library = open_first(files, err);

    if (!library)
        return -1;
    for (; symbols->call; symbols++) {
        void *call = dlsym(library, symbols->names[0]);

        if (!call && symbols->names[1])
            call = dlsym(library, symbols->names[1]);
        if (!call && !symbols->optional) {
            gf_fail(err, "the library that should provide %s is too old", symbols->names[0]);
            errno = ELIBBAD;
            return -1;
        }
        memcpy(symbols->call, &call, sizeof call);
    }
    return 0;
}

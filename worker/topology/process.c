#include "gpufarm/process.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gpufarm/buffer.h"
#include "gpufarm/system.h"

bool gf_process_read(pid_t pid, const char *file, struct gf_buffer *out)
{
    char path[64];

    snprintf(path, sizeof path, "/proc/%d/%s", (int)pid, file);
    return gf_read_file(path, 1 << 26, out) == 0 && out->length > 0;
}

bool gf_process_describe(pid_t pid, struct gf_process *process)
{
    struct gf_buffer stat = {0}; /* "PID (NAME) STATE PARENT ...", with any bytes in NAME */
    bool found = gf_process_read(pid, "stat", &stat);

    if (found) {
        const char *name = strchr(stat.data, '(') + 1, *end = strrchr(name, ')');

        snprintf(process->name, sizeof process->name, "%.*s", (int)(end - name), name);
        process->parent = (pid_t)strtol(end + strlen(") S "), NULL, 10);
    }
    gf_buffer_free(&stat);
    return found;
}

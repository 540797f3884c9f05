/* process.h - what /proc says about another process. */
#ifndef GPUFARM_PROCESS_H
#define GPUFARM_PROCESS_H

#include <stdbool.h>
#include <sys/types.h>

struct gf_buffer;

struct gf_process {
    char name[16];
    pid_t parent;
};

/* Both return false when the process is gone or hidden. */
bool gf_process_describe(pid_t pid, struct gf_process *process);

/* Appends /proc/PID/'file' to 'out'. */
bool gf_process_read(pid_t pid, const char *file, struct gf_buffer *out);

#endif

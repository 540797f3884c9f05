/* wire.h - what the pool, the servers and the warm workers say to each other.
 * Every string ends in a zero byte. A target is "s" and a script, or "m" and a module.
 *
 * Server to pool, once it has imported: why it is of no use, or ""; then the names of the
 *     variables, prefixes (such as "TQDM_") and facts that the imports depended on. Any later
 *     message says that it is outdated.
 * Pool to server: a target, unterminated, with the new worker's socket attached.
 * Worker to task: the address of its trace, the program, argc, the number of arguments after the
 *     target, argv and the environment, with the three streams and the directory attached.
 * Task to worker: why it must start cold, or "". */
#ifndef GPUFARM_WARM_WIRE_H
#define GPUFARM_WARM_WIRE_H

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

struct gf_buffer;

#define GF_CONTROL_FD 3
#define GF_ENVIRONMENT_FD 4 /* a file with the environment that the server was given */
#define GF_HOME_FD 5        /* the farm's directory, which workers start in */

/* Facts, which are compared as variables are. */
#define GF_FACT_ALL "*" /* every variable but the farm's own for each task */
#define GF_FACT_SCRIPT ":script"
#define GF_FACT_FOLDER ":folder"

/* The parts of "python [FLAG]... SCRIPT [ARGUMENT]..." or "python [FLAG]... -m MODULE ...". */
struct gf_python_line {
    size_t flags_end; /* in argv */
    bool unbuffered;  /* by a -u that is joined to -m */
    bool is_module;
    const char *target;
    size_t first_argument;
};

/* Returns NULL, or why this is no such line. */
const char *gf_python_line_read(const char *const *argv, struct gf_python_line *python);

/* Appends 'text' and its terminator. */
void gf_add_string(struct gf_buffer *out, const char *text);

/* As send(2), with up to four descriptors and without SIGPIPE. */
ssize_t gf_send_with_fds(int socket, const struct gf_buffer *bytes, const int *fds, int count);

#endif

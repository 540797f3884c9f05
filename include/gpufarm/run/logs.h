/* logs.h - tasks' output in the run directory. */
#ifndef GPUFARM_LOGS_H
#define GPUFARM_LOGS_H

#include <stddef.h>
#include <stdint.h>

struct gf_buffer;
struct gf_error;
struct gf_log_reader;

enum gf_log_mode { GF_LOGS_FILES, GF_LOGS_PACKED, GF_LOGS_NONE };

/* An attempt's output. 'path' is relative to the run directory. */
struct gf_log_name {
    const char *path;
    uint32_t task_id;
    uint32_t attempt;
};

/* Appends the path for an attempt; nothing for GF_LOGS_NONE. 'serial' counts a session's attempts,
 * which keeps folders small. Packed logs share one file for each session and host. */
void gf_log_path(struct gf_buffer *out, enum gf_log_mode mode, uint32_t session, uint64_t serial,
                 const char *host, uint32_t task_id, uint32_t attempt);

/* Opens a log for appending, creating its folders. Returns a descriptor, or -1 with errno. */
int gf_log_open(const char *run_dir, const struct gf_log_name *name);

/* Several processes of one host may append to a pack at once. Returns 0, or -1 with errno. */
int gf_log_append(int fd, const struct gf_log_name *name, const void *bytes, size_t size);

/* Reads logs of either kind. It indexes each pack once, however many attempts are asked for. */
struct gf_log_reader *gf_log_reader_create(const char *run_dir);

/* Accepts NULL. */
void gf_log_reader_destroy(struct gf_log_reader *reader);

/* Passes the last 'limit' bytes of a log (SIZE_MAX for all) to 'take', piece by piece. A log that
 * was never created is empty. Returns 0, or -1 with 'err' filled. */
int gf_log_read(struct gf_log_reader *reader, const struct gf_log_name *name, size_t limit,
                void (*take)(void *context, const char *bytes, size_t size), void *context,
                struct gf_error *err);

/* Likewise for what the log has gained after its first '*position' bytes, and advances that. */
int gf_log_read_on(struct gf_log_reader *reader, const struct gf_log_name *name, uint64_t *position,
                   void (*take)(void *context, const char *bytes, size_t size), void *context,
                   struct gf_error *err);

#endif

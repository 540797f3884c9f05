/* control.h - requests from gpufarm-ctl to a running farm, passed through the run directory. */
#ifndef GPUFARM_CONTROL_H
#define GPUFARM_CONTROL_H

#include <stdbool.h>

#include "gpufarm/base/buffer.h"

struct gf_control;
struct gf_error;

enum gf_verb { GF_VERB_ADD, GF_VERB_CANCEL, GF_VERB_PAUSE, GF_VERB_RESUME, GF_VERB_DRAIN };

#define GF_VERBS (GF_VERB_DRAIN + 1)
#define GF_MOST_REQUEST_BYTES ((size_t)16 << 20) /* of its body */

extern const char *const gf_verb_names[GF_VERBS];

bool gf_verb_parse(const char *name, enum gf_verb *verb);

struct gf_request {
    enum gf_verb verb;
    struct gf_buffer sender; /* from inside a task: its GPUFARM_SESSION, a space and its id */
    struct gf_buffer name;   /* add: the file's name, for messages */
    struct gf_buffer body;   /* add: the file's bytes; cancel: ids or names, one to a line */
    const char *file;        /* add, on the sender's side: where those came from, or "-" */
    char ticket[64];         /* tells gf_control_reply whom to answer */
};

/* The farm's side. Every call may block on the file system. Only the farm's own user is heard,
 * and requests that were meant for an earlier farm are discarded. */
struct gf_control *gf_control_open(const char *run_dir, struct gf_error *err);

/* Takes the oldest waiting request, or returns false. gf_control_reply frees it. */
bool gf_control_take(struct gf_control *control, struct gf_request *request);

/* Whether the mailbox was not there at the last gf_control_take. */
bool gf_control_is_missing(const struct gf_control *control);

/* 'status' becomes gpufarm-ctl's exit status, and 'text' what it prints. */
void gf_control_reply(struct gf_control *control, struct gf_request *request, int status,
                      const char *text);

/* Accepts NULL. */
void gf_control_close(struct gf_control *control);

/* The sender's side: waits for the answer and appends its text. Returns its status, or -1 with
 * 'err' filled when no farm took the request, which then has no effect. The status is
 * GF_EXIT_BROKEN when the farm took the request and never answered. An addition first makes the
 * run directory as private as its file. */
int gf_control_send(const char *run_dir, const struct gf_request *request, struct gf_buffer *answer,
                    struct gf_error *err);

#endif

/* mailbox.h - what both sides of control.h agree on.
 *
 * Each farm has a mailbox of its own, a folder that only its user may use. A sender creates an
 * empty TICKET.answer and then TICKET.request. Whoever removes the request decides its fate: the
 * farm to carry it out, or the sender to withdraw it. The answer's file exists beforehand because
 * an NFS client remembers that a name was missing, but asks the server again at every open.
 *
 * A request is its verb, a name and a body, with a zero byte after each of the first two.
 * An answer is a status, a space, a text and a zero byte. */
#ifndef GPUFARM_MAILBOX_H
#define GPUFARM_MAILBOX_H

#include <stddef.h>
#include <sys/types.h>

#include "gpufarm/base/alloc.h"

#define GF_DRAFT ".draft"
#define GF_REQUEST ".request"
#define GF_ANSWER ".answer"

struct gf_buffer;

/* Tickets have one length, and sort by the time at which they were made. */
struct gf_ticket {
    char text[33];
};

typedef GF_ARRAY(struct gf_ticket) gf_tickets;

struct gf_mail_name {
    char text[sizeof(struct gf_ticket) + sizeof GF_REQUEST];
};

/* The mailbox of the lock's holder, which the caller frees. */
char *gf_mailbox_path(const char *run_dir);

struct gf_mail_name gf_mail_name(const char *ticket, const char *suffix);

/* Opens a file or folder that is not a link and that only this user can have written.
 * Returns a descriptor, or -1 with errno: EPERM when someone else could have. */
int gf_mailbox_open(int folder, const char *name, int flags);

/* Appends the file's bytes. Returns 0, or -1 with errno. */
int gf_mailbox_read(int mailbox, struct gf_mail_name name, struct gf_buffer *out);

/* 'flags' add to O_WRONLY. Returns 0, or -1 with errno. */
int gf_mailbox_write(int mailbox, struct gf_mail_name name, int flags,
                     const struct gf_buffer *bytes);

/* Replaces 'tickets' with those of the waiting requests, the newest first. */
void gf_mailbox_list(int mailbox, gf_tickets *tickets);

#endif

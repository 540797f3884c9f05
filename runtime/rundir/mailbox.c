#include "mailbox.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "gpufarm/base/buffer.h"
#include "gpufarm/base/system.h"
#include "gpufarm/run/control.h"
#include "gpufarm/run/layout.h"

#define TICKET_LENGTH ((int)sizeof(struct gf_ticket) - 1)
#define MOST_FILE_BYTES (2 * GF_MOST_REQUEST_BYTES)

const char *const gf_verb_names[GF_VERBS] = {"add", "cancel", "pause", "resume", "drain"};

bool gf_verb_parse(const char *name, enum gf_verb *verb)
{
    for (*verb = 0; *verb < GF_VERBS; ++*verb)
        if (strcmp(name, gf_verb_names[*verb]) == 0)
            return true;
    return false;
}

char *gf_mailbox_path(const char *run_dir)
{
    int64_t number = gf_series_last(run_dir, GF_HOLDERS);

    return gf_series_path(run_dir, GF_MAILBOXES, GF_MAX(number, 1));
}

struct gf_mail_name gf_mail_name(const char *ticket, const char *suffix)
{
    struct gf_mail_name name;

    snprintf(name.text, sizeof name.text, "%.*s%s", TICKET_LENGTH, ticket, suffix);
    return name;
}

int gf_mailbox_open(int folder, const char *name, int flags)
{
    struct stat status;
    int fd = openat(folder, name, flags | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0600);

    if (fd < 0)
        return -1;
    if (fstat(fd, &status) == 0) {
        if (status.st_uid == geteuid() && !(status.st_mode & (S_IWGRP | S_IWOTH)))
            return fd;
        errno = EPERM;
    }
    gf_close_variable(&fd);
    return -1;
}

int gf_mailbox_read(int mailbox, struct gf_mail_name name, struct gf_buffer *out)
{
    GF_AUTO_CLOSE int fd = gf_mailbox_open(mailbox, name.text, O_RDONLY);

    return fd < 0 ? -1 : gf_read_all(fd, MOST_FILE_BYTES, out);
}

int gf_mailbox_write(int mailbox, struct gf_mail_name name, int flags,
                     const struct gf_buffer *bytes)
{
    GF_AUTO_CLOSE int fd = gf_mailbox_open(mailbox, name.text, O_WRONLY | flags);

    return fd < 0 ? -1 : gf_publish(fd, bytes);
}

static int is_request(const struct dirent *entry)
{
    return strlen(entry->d_name) > TICKET_LENGTH &&
           strcmp(entry->d_name + TICKET_LENGTH, GF_REQUEST) == 0;
}

void gf_mailbox_list(int mailbox, gf_tickets *tickets)
{
    GF_AUTO_FREE struct dirent **entries = NULL;

    tickets->count = 0;
    for (int left = scandirat(mailbox, ".", &entries, is_request, alphasort); left-- > 0;) {
        struct gf_ticket ticket = {0};

        memcpy(ticket.text, entries[left]->d_name, TICKET_LENGTH);
        GF_PUSH(*tickets, ticket);
        free(entries[left]);
    }
}

/* The farm's side of control.h. */
#include "gpufarm/run/control.h"

#include <dirent.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "gpufarm/base/error.h"
#include "gpufarm/base/exit.h"
#include "gpufarm/base/system.h"
#include "gpufarm/run/layout.h"
#include "mailbox.h"

struct gf_control {
    char *path;
    ino_t inode;
    bool is_missing;
    gf_tickets waiting; /* as last listed, so that a burst of requests is not listed for each */
};

static int remove_mailbox(const char *path)
{
    int mailbox = gf_mailbox_open(AT_FDCWD, path, O_RDONLY | O_DIRECTORY);
    DIR *folder = mailbox < 0 ? NULL : fdopendir(mailbox);

    if (!folder)
        return -1;
    for (const struct dirent *entry; (entry = readdir(folder));)
        unlinkat(mailbox, entry->d_name, 0);
    closedir(folder);
    return rmdir(path);
}

struct gf_control *gf_control_open(const char *run_dir, struct gf_error *err)
{
    GF_AUTO_FREE char *path = gf_mailbox_path(run_dir);
    struct stat status;

    gf_series_remove_before(run_dir, GF_MAILBOXES, UINT32_MAX, remove_mailbox);
    if (gf_make_folder(dirname(strdupa(path)), gf_run_dir_mode(run_dir)) < 0 ||
        mkdir(path, 0700) < 0 || lstat(path, &status) < 0) {
        gf_fail_errno(err, "cannot create %s", path);
        return NULL;
    }

    struct gf_control *control = gf_alloc(1, sizeof *control);

    *control = (struct gf_control){.path = gf_strdup(path), .inode = status.st_ino};
    return control;
}

/* Opening it by name each time makes an NFS client ask the server whether it has changed. */
static int open_own_mailbox(const struct gf_control *control)
{
    int mailbox = gf_mailbox_open(AT_FDCWD, control->path, O_RDONLY | O_DIRECTORY);
    struct stat status;

    if (mailbox < 0 || (fstat(mailbox, &status) == 0 && status.st_ino == control->inode))
        return mailbox;
    close(mailbox);
    return -1;
}

static bool parse_request(const struct gf_buffer *file, struct gf_request *request)
{
    const char *verb = gf_buffer_text(file), *end = verb + file->length;
    const char *name = verb + strlen(verb) + 1;
    const char *body = name < end ? name + strlen(name) + 1 : NULL;
    const char *sender = strchrnul(verb, ' ');

    if (!body || body > end ||
        !gf_verb_parse(strndupa(verb, GF_MIN(sender - verb, 16)), &request->verb))
        return false;
    gf_buffer_add_text(&request->sender, sender + (*sender == ' '));
    gf_buffer_add_text(&request->name, name);
    gf_buffer_add(&request->body, body, end - body);
    return true;
}

static bool take_request(struct gf_control *control, int mailbox, const char *ticket,
                         struct gf_request *request)
{
    struct gf_mail_name name = gf_mail_name(ticket, GF_REQUEST);
    GF_AUTO_BUFFER(file);

    *request = (struct gf_request){0};
    snprintf(request->ticket, sizeof request->ticket, "%s", ticket);
    if (gf_mailbox_read(mailbox, name, &file) < 0 || unlinkat(mailbox, name.text, 0) < 0)
        return false;
    if (parse_request(&file, request))
        return true;
    gf_control_reply(control, request, GF_EXIT_USAGE,
                     "the farm does not understand this request: use its own gpufarm-ctl");
    return false;
}

bool gf_control_take(struct gf_control *control, struct gf_request *request)
{
    gf_tickets *waiting = &control->waiting;
    GF_AUTO_CLOSE int mailbox = open_own_mailbox(control);

    control->is_missing = mailbox < 0;
    if (mailbox < 0)
        return false;
    if (!waiting->count)
        gf_mailbox_list(mailbox, waiting);
    while (waiting->count)
        if (take_request(control, mailbox, waiting->items[--waiting->count].text, request))
            return true;
    return false;
}

bool gf_control_is_missing(const struct gf_control *control)
{
    return control->is_missing;
}

void gf_control_reply(struct gf_control *control, struct gf_request *request, int status,
                      const char *text)
{
    struct gf_mail_name name = gf_mail_name(request->ticket, GF_ANSWER);
    GF_AUTO_BUFFER(answer);
    GF_AUTO_CLOSE int mailbox = open_own_mailbox(control);

    gf_buffer_printf(&answer, "%d %.*s", status, (int)GF_MOST_REQUEST_BYTES, text ? text : "");
    gf_buffer_add_char(&answer, '\0');
    /* On a full disk, the file's absence still tells the sender to stop waiting. */
    if (mailbox >= 0 && gf_mailbox_write(mailbox, name, 0, &answer) < 0)
        unlinkat(mailbox, name.text, 0);
    gf_buffer_free(&request->sender);
    gf_buffer_free(&request->name);
    gf_buffer_free(&request->body);
}

/* A mailbox that is not empty stays, for senders to read their answers and withdraw the rest. */
void gf_control_close(struct gf_control *control)
{
    if (!control)
        return;
    rmdir(control->path);
    free(control->waiting.items);
    free(control->path);
    free(control);
}

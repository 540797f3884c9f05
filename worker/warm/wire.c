#include "wire.h"

#include <string.h>
#include <sys/socket.h>

#include "gpufarm/base/buffer.h"
#include "gpufarm/base/text.h"

#define MAX_FDS 4

static bool is_python(const char *program)
{
    const char *name = basename(program);

    if (!gf_starts_with(name, "python"))
        return false;
    name += strlen("python");
    return !name[strspn(name, "0123456789.")];
}

const char *gf_python_line_read(const char *const *argv, struct gf_python_line *python)
{
    static const char other_form[] = "it is not 'python SCRIPT' or 'python -m MODULE'";
    size_t at = 1;

    if (!is_python(argv[0]))
        return other_form;
    for (; argv[at] && argv[at][0] == '-' && argv[at][1]; at++) {
        const char *letters = argv[at] + 1;

        if (*letters == 'm' || gf_starts_with(letters, "um"))
            break;
        if (*letters == 'W' || *letters == 'X')
            at += !letters[1] && argv[at + 1];
        else if (letters[strspn(letters, "bBEIOPqsu")])
            return other_form;
    }
    *python = (struct gf_python_line){.flags_end = at, .target = argv[at]};
    if (argv[at] && argv[at][0] == '-') {
        const char *module = strchr(argv[at], 'm');

        python->is_module = true;
        python->unbuffered = argv[at][1] == 'u';
        python->target = !module ? NULL : module[1] ? module + 1 : argv[++at];
    }
    python->first_argument = at + 1;
    return python->target && *python->target ? NULL : other_form;
}

void gf_add_string(struct gf_buffer *out, const char *text)
{
    gf_buffer_add(out, text, strlen(text) + 1);
}

ssize_t gf_send_with_fds(int socket, const struct gf_buffer *bytes, const int *fds, int count)
{
    union {
        struct cmsghdr header;
        char room[CMSG_SPACE(MAX_FDS * sizeof(int))];
    } control = {.room = ""};
    struct msghdr message = {
        .msg_iov = &(struct iovec){bytes->data, bytes->length},
        .msg_iovlen = 1,
        .msg_control = &control,
        .msg_controllen = CMSG_SPACE(count * sizeof(int)),
    };

    control.header.cmsg_len = CMSG_LEN(count * sizeof(int));
    control.header.cmsg_level = SOL_SOCKET;
    control.header.cmsg_type = SCM_RIGHTS;
    memcpy(CMSG_DATA(&control.header), fds, count * sizeof(int));
    return sendmsg(socket, &message, MSG_NOSIGNAL);
}

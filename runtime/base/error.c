#include "gpufarm/base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "gpufarm/base/buffer.h"
#include "gpufarm/base/system.h"
#include "gpufarm/base/text.h"

int gf_fail(struct gf_error *err, const char *format, ...)
{
    struct gf_error filled; /* an argument may be err->text itself */
    int cause = errno;
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(filled.text, sizeof filled.text, format, arguments);
    va_end(arguments);
    *err = filled;
    errno = cause;
    return -1;
}

/* There is one stderr, whoever writes to it. */
static atomic_bool status_line_shown;

void gf_show_status_line(const char *text)
{
    struct winsize window;
    int width =
        ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col ? window.ws_col : 80;

    if (atomic_exchange(&status_line_shown, text != NULL) || text)
        dprintf(STDERR_FILENO, "\r%.*s\033[K", width - 1, text ? text : "");
}

void gf_say(const char *format, ...)
{
    GF_AUTO_BUFFER(line);
    char *message;
    va_list arguments;

    va_start(arguments, format);
    int length = vasprintf(&message, format, arguments);
    va_end(arguments);
    if (length < 0)
        return;
    gf_buffer_printf(&line, "%s: ", program_invocation_short_name);
    gf_add_printable(&line, message, length);
    gf_buffer_add_char(&line, '\n');
    if (status_line_shown)
        gf_show_status_line(NULL);
    gf_write_all(STDERR_FILENO, line.data, line.length);
    free(message);
}

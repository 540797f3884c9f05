#include "gpufarm/base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "gpufarm/base/buffer.h"
#include "gpufarm/base/system.h"
#include "gpufarm/base/text.h"

int gf_fail(struct gf_error *err, const char *format, ...)
{
    struct gf_error filled; /* an argument may be err->text itself */
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(filled.text, sizeof filled.text, format, arguments);
    va_end(arguments);
    *err = filled;
    return -1;
}

int gf_fail_errno(struct gf_error *err, const char *format, ...)
{
    int cause = errno;
    struct gf_error object;
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(object.text, sizeof object.text, format, arguments);
    va_end(arguments);
    gf_fail(err, "%s: %s", object.text, strerror(cause));
    errno = cause;
    return -1;
}

void gf_say(const char *format, ...)
{
    struct gf_buffer line = {0};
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
    gf_write_all(STDERR_FILENO, line.data, line.length);
    gf_buffer_free(&line);
    free(message);
}

/* error.h - how fallible functions explain themselves. */
#ifndef GPUFARM_ERROR_H
#define GPUFARM_ERROR_H

struct gf_error {
    char text[2048]; /* the object, the cause and the remedy */
};

/* Both fill 'err' and return -1, and keep errno. gf_fail_errno appends ": " and errno's text. */
int gf_fail(struct gf_error *err, const char *format, ...) __attribute__((format(printf, 2, 3)));
#define gf_fail_errno(err, format, ...) gf_fail(err, format ": %m", ##__VA_ARGS__)

/* Prints "PROGRAM: message" on stderr in one write, with control characters made visible. */
void gf_say(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Shows a line on the terminal until the next, or until gf_say. NULL clears it. */
void gf_show_status_line(const char *text);

#endif

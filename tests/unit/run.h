/* run.h - gives a test an empty working directory, in which "run" is the run directory. */
#ifndef GPUFARM_UNIT_RUN_H
#define GPUFARM_UNIT_RUN_H

#include <fcntl.h>
#include <ftw.h>
#include <libgen.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "gpufarm/base/buffer.h"
#include "gpufarm/base/clock.h"
#include "gpufarm/base/error.h"
#include "gpufarm/base/system.h"
#include "gpufarm/run/layout.h"
#include "unit.h"

#define RUN "run"

#define AWAIT(condition)                                                                           \
    for (int64_t limit_us = gf_monotonic_us() + 60 * GF_SECOND; !(condition);                      \
         gf_sleep_us(GF_MILLISECOND))                                                              \
    ck_assert_int_lt(gf_monotonic_us(), limit_us)

#define ASSERT_MENTIONS(text, part)                                                                \
    ck_assert_msg(strstr(text, part), "\"%s\" does not mention \"%s\"", text, part)

static struct gf_error err;
static char test_folder[] = "/tmp/gpufarm-unit-XXXXXX";

static inline int remove_entry(const char *path, const struct stat *status, int kind,
                               struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    return remove(path);
}

static inline void remove_tree(const char *path)
{
    nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

static inline void remove_test_folder(void)
{
    remove_tree(test_folder);
}

/* A test's own children must end with _exit, or they take the folder with them. */
static inline void enter_test_folder(void)
{
    ck_assert_ptr_nonnull(mkdtemp(test_folder));
    ck_assert_int_eq(chdir(test_folder), 0);
    ck_assert_int_eq(gf_make_folder(RUN "/lock", 0777), 0);
    atexit(remove_test_folder);
}

/* 'flags' is O_TRUNC or O_APPEND. */
static inline void put_bytes(const char *path, int flags, const void *bytes, size_t size)
{
    gf_make_folder(dirname(strdupa(path)), 0777);

    int fd = open(path, O_WRONLY | O_CREAT | flags, 0666);

    ck_assert_int_eq(gf_write_all(fd, bytes, size), 0);
    close(fd);
}

static inline void put_text(const char *path, const char *text)
{
    put_bytes(path, O_TRUNC, text, strlen(text));
}

static inline int exit_code_of(pid_t child)
{
    int status;

    ck_assert_int_eq(waitpid(child, &status, 0), child);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

#endif

#include "gpufarm/run/layout.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "gpufarm/base/buffer.h"
#include "gpufarm/base/system.h"

#define NAME_FORMAT "%06u%s"

char *gf_series_path(const char *run_dir, struct gf_series series, uint32_t number)
{
    return gf_format("%s/%s/" NAME_FORMAT, run_dir, series.folder, number, series.suffix);
}

/* 0 for a name that gf_series_path would not make, or whose number has no successor. */
static uint32_t number_in(const char *name, struct gf_series series)
{
    char own[sizeof((struct dirent *)0)->d_name];
    uint32_t number = strtoul(name, NULL, 10);

    snprintf(own, sizeof own, NAME_FORMAT, number, series.suffix);
    return number < INT32_MAX && strcmp(own, name) == 0 ? number : 0;
}

int gf_series_list(const char *run_dir, struct gf_series series, gf_numbers *numbers)
{
    GF_AUTO_FREE char *path = gf_format("%s/%s", run_dir, series.folder);
    GF_AUTO_FREE struct dirent **entries = NULL;
    int count = scandir(path, &entries, NULL, versionsort);

    numbers->count = 0;
    for (int i = 0; i < count; i++) {
        uint32_t number = number_in(entries[i]->d_name, series);

        if (number)
            GF_PUSH(*numbers, number);
        free(entries[i]);
    }
    return count < 0 && errno != ENOENT ? -1 : 0;
}

int64_t gf_series_last(const char *run_dir, struct gf_series series)
{
    GF_AUTO_FREE gf_numbers numbers = {0};
    int64_t result = gf_series_list(run_dir, series, &numbers);

    return numbers.count ? numbers.items[numbers.count - 1] : result;
}

void gf_series_remove_before(const char *run_dir, struct gf_series series, uint32_t number,
                             int (*remove)(const char *path))
{
    GF_AUTO_FREE gf_numbers numbers = {0};

    gf_series_list(run_dir, series, &numbers);
    for (size_t i = 0; i < numbers.count && numbers.items[i] < number; i++) {
        GF_AUTO_FREE char *path = gf_series_path(run_dir, series, numbers.items[i]);

        remove(path);
    }
}

/* Works upwards only as far as it must, since every step may be a request to a server. */
int gf_make_folder(const char *path, mode_t mode)
{
    int result = mkdir(path, mode);

    if (result < 0 && errno == ENOENT && strchr(path, '/') &&
        gf_make_folder(dirname(strdupa(path)), mode) == 0)
        result = mkdir(path, mode);
    return result < 0 && errno != EEXIST ? -1 : 0;
}

mode_t gf_run_dir_mode(const char *run_dir)
{
    GF_AUTO_FREE char *lock = gf_format("%s/%s", run_dir, GF_HOLDERS.folder);
    struct stat status;

    return stat(lock, &status) < 0 ? 0 : status.st_mode & ACCESSPERMS;
}

int gf_create_file(const char *run_dir, const char *path, int flags)
{
    mode_t mode = gf_run_dir_mode(run_dir);

    flags |= O_CREAT | O_CLOEXEC | O_NOFOLLOW;

    int fd = mode ? open(path, flags, mode & DEFFILEMODE) : -1;

    if (mode && fd < 0 && errno == ENOENT && gf_make_folder(dirname(strdupa(path)), mode) == 0)
        fd = open(path, flags, mode & DEFFILEMODE);
    return fd;
}

/* Closing any copy of a descriptor does that, and is free on a local disk. */
int gf_publish(int fd, const struct gf_buffer *bytes)
{
    return gf_write_all(fd, bytes->data, bytes->length) < 0 ? -1
                                                            : close(fcntl(fd, F_DUPFD_CLOEXEC, 0));
}

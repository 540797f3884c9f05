#include "gpufarm/base/process.h"

#include <ctype.h>
#include <dirent.h>
#include <envz.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "gpufarm/base/buffer.h"
#include "gpufarm/base/clock.h"
#include "gpufarm/base/system.h"
#include "gpufarm/base/text.h"

#define MAX_FILE_BYTES (16 << 20)
#define FLAG_EXITING 4

/* The fields of /proc/PID/stat, numbered as in proc(5). */
enum {
    STATE = 3,
    PARENT = 4,
    GROUP = 5,
    FLAGS = 9,
    USER_TIME = 14,
    SYSTEM_TIME = 15,
    CHILDREN_USER_TIME = 16,
    CHILDREN_SYSTEM_TIME = 17,
    START_TIME = 22,
    RESIDENT_PAGES = 24,
    PENDING_SIGNALS = 31,
    BLOCKED_SIGNALS = 32,
    IGNORED_SIGNALS = 33,
    CAUGHT_SIGNALS = 34
};

bool gf_process_read(pid_t pid, const char *name, struct gf_buffer *out)
{
    char path[64];

    snprintf(path, sizeof path, "/proc/%d/%s", pid, name);
    return gf_read_file(path, MAX_FILE_BYTES, out) == 0 && out->length;
}

static int64_t ticks_to_us(uint64_t ticks)
{
    return (int64_t)ticks * (GF_SECOND / sysconf(_SC_CLK_TCK));
}

static bool parse_stat(char *text, struct gf_process *process)
{
    char *name = strchr(text, '('), *rest = strrchr(text, ')'); /* a name may hold anything */
    uint64_t fields[CAUGHT_SIGNALS + 1] = {0};

    if (!name || !rest || strlen(rest) < 4)
        return false;
    snprintf(process->name, sizeof process->name, "%.*s", (int)(rest - name - 1), name + 1);
    process->state = rest[2];
    process->is_ending = process->state == 'Z';
    rest += 3;
    for (int field = STATE + 1; field <= CAUGHT_SIGNALS; field++)
        fields[field] = strtoull(rest, &rest, 10);
    process->parent = (pid_t)fields[PARENT];
    process->group = (pid_t)fields[GROUP];
    process->start_ticks = (int64_t)fields[START_TIME];
    process->is_ending |=
        fields[FLAGS] & FLAG_EXITING || fields[PENDING_SIGNALS] >> (SIGKILL - 1) & 1;
    process->caught_signals = fields[CAUGHT_SIGNALS];
    process->held_signals = fields[BLOCKED_SIGNALS] | fields[IGNORED_SIGNALS];
    process->cpu_us = ticks_to_us(fields[USER_TIME] + fields[SYSTEM_TIME]);
    process->children_cpu_us =
        ticks_to_us(fields[CHILDREN_USER_TIME] + fields[CHILDREN_SYSTEM_TIME]);
    process->rss_bytes = (int64_t)fields[RESIDENT_PAGES] * getpagesize();
    return true;
}

bool gf_process_describe(pid_t pid, struct gf_process *process)
{
    GF_AUTO_BUFFER(stat);

    process->pid = pid;
    return gf_process_read(pid, "stat", &stat) && parse_stat(stat.data, process);
}

int64_t gf_process_age_us(const struct gf_process *process)
{
    return gf_boot_us() - ticks_to_us(process->start_ticks);
}

bool gf_process_has_variable(pid_t pid, const char *entry)
{
    GF_AUTO_BUFFER(entries);

    return gf_process_read(pid, "environ", &entries) &&
           gf_same_text(envz_entry(entries.data, entries.length, entry), entry);
}

bool gf_proc_is_ours(void)
{
    char self[16] = "";

    return readlink("/proc/self", self, sizeof self - 1) > 0 && strtol(self, NULL, 10) == getpid();
}

bool gf_list_pids(const char *folder, gf_pids *pids)
{
    DIR *entries = opendir(folder);

    if (!entries)
        return false;
    for (const struct dirent *entry; (entry = readdir(entries));)
        if (isdigit((unsigned char)*entry->d_name))
            GF_PUSH(*pids, (pid_t)strtol(entry->d_name, NULL, 10));
    closedir(entries);
    return true;
}

void gf_processes_read(struct gf_processes *processes)
{
    struct gf_process process;
    GF_AUTO_FREE gf_pids pids = {0};

    processes->all.count = 0;
    if (gf_proc_is_ours())
        gf_list_pids("/proc", &pids);
    for (size_t i = 0; i < pids.count; i++)
        if (gf_process_describe(pids.items[i], &process))
            GF_PUSH(processes->all, process);
}

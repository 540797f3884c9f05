#include "cards.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/inotify.h>
#include <sys/mman.h>
#include <unistd.h>

/* Copies and fills touch no more than this, and take the time of the whole. */
#define TOUCHED_BYTES ((size_t)4 << 20)
#define FILL_US 20000

static struct {
    bool started;
    bool filling;
    int error;
    int count;
    int cards[MAX_CARDS];
    int current;
    int claims[MAX_CARDS]; /* for each ordinal, the locked file that shows this process */
    long long bytes[MAX_CARDS];
} runtime = {.error = NOT_INITIALISED};

/* A host with a folder of its own has cards of its own. */
static struct text path_of(int card, const char *name)
{
    const char *root = getenv("STANDIN_GPUS");
    char host[64] = "";
    struct text path;

    gethostname(host, sizeof host - 1);
    snprintf(path.value, sizeof path.value, "%s/%s", root ? root : "/nonexistent", host);
    if (access(path.value, F_OK) < 0)
        *strrchr(path.value, '/') = '\0';

    size_t length = strlen(path.value);

    snprintf(path.value + length, sizeof path.value - length, "/%d/%s", card, name);
    return path;
}

static struct text read_text(int fd)
{
    struct text text = {""};

    if (fd >= 0 && read(fd, text.value, sizeof text.value - 1) > 0)
        *strchrnul(text.value, '\n') = '\0';
    if (fd >= 0)
        close(fd);
    return text;
}

struct text card_text(int card, const char *name)
{
    return read_text(open(path_of(card, name).value, O_RDONLY | O_CLOEXEC));
}

long long card_number(int card, const char *name, long long fallback)
{
    struct text text = card_text(card, name);

    return *text.value ? strtoll(text.value, NULL, 0) : fallback;
}

bool card_is(int card, const char *name, const char *value)
{
    return strcmp(card_text(card, name).value, value) == 0;
}

void card_write(int card, const char *name, const char *text)
{
    FILE *file = fopen(path_of(card, name).value, "we");

    if (file) {
        fputs(text, file);
        fclose(file);
    }
}

void card_watch(int card, int inotify_fd)
{
    inotify_add_watch(inotify_fd, path_of(card, "").value, IN_CLOSE_WRITE | IN_MOVED_TO);
}

long long card_take_number(int card, const char *name)
{
    long long number = card_number(card, name, 0);

    if (number)
        unlink(path_of(card, name).value);
    return number;
}

static bool is_denied(int card)
{
    struct text node = card_text(card, "node");
    int fd = *node.value ? open(node.value, O_RDWR | O_CLOEXEC) : -1;

    if (fd >= 0)
        close(fd);
    return *node.value && fd < 0 && errno != ENXIO;
}

int reachable_cards(const char *vendor, int *cards)
{
    int count = 0;

    for (int card = 0; card < MAX_CARDS && *card_text(card, "vendor").value; card++)
        if (card_is(card, "vendor", vendor) && !is_denied(card))
            cards[count++] = card;
    return count;
}

/* A process keeps its file locked, so one that is killed leaves the card at once. */
int card_users(int card, struct user *users)
{
    DIR *folder = opendir(path_of(card, "users").value);
    int count = 0;

    for (struct dirent *entry; folder && count < MAX_USERS && (entry = readdir(folder));) {
        if (*entry->d_name == '.')
            continue;

        int fd = openat(dirfd(folder), entry->d_name, O_RDONLY | O_CLOEXEC);
        bool alive =
            fd >= 0 && (flock(fd, LOCK_SH | LOCK_NB) < 0 || card_is(card, "fault", "leaking"));
        struct text text = read_text(fd);
        char *rest = text.value;

        if (alive) {
            users[count].pid = (int)strtol(entry->d_name, NULL, 10);
            users[count].bytes = strtoll(rest, &rest, 10);
            users[count++].busy_percent = strtoll(rest, &rest, 10);
        } else if (*rest) {
            unlinkat(dirfd(folder), entry->d_name, 0);
        }
    }
    if (folder)
        closedir(folder);
    return count;
}

long long card_used_bytes(int card)
{
    struct user users[MAX_USERS];
    long long bytes = card_number(card, "reserved", 0);

    for (int i = card_users(card, users); i-- > 0;)
        bytes += users[i].bytes;
    return bytes;
}

static int find_entry(const char *entry, size_t length)
{
    char *end;
    long index = strtol(entry, &end, 10);
    int found = -1;

    if (length && end == entry + length)
        return index >= 0 && index < runtime.count ? runtime.cards[index] : -1;
    for (int i = 0; length > strlen("GPU-") && i < runtime.count; i++) {
        if (strncmp(card_text(runtime.cards[i], "uuid").value, entry, length) != 0)
            continue;
        if (found >= 0)
            return -1;
        found = runtime.cards[i];
    }
    return found;
}

/* An unknown entry ends the list. So does a repeated one for AMD; for CUDA it hides everything. */
static void filter(const char *list, bool repeat_hides_all)
{
    int kept[MAX_CARDS], count = 0;
    bool taken[MAX_CARDS] = {false};

    if (!list)
        return;
    for (int card; (card = find_entry(list, strcspn(list, ","))) >= 0; list += *list == ',') {
        if (taken[card]) {
            count = repeat_hides_all ? 0 : count;
            break;
        }
        taken[card] = true;
        kept[count++] = card;
        list = strchrnul(list, ',');
    }
    memcpy(runtime.cards, kept, count * sizeof *kept);
    runtime.count = count;
}

static int fastest_first(const void *left, const void *right)
{
    int a = *(const int *)left, b = *(const int *)right;
    long long slower = card_number(b, "speed", 0) - card_number(a, "speed", 0);

    return slower ? (int)slower : a - b;
}

static void apply_cuda_variables(void)
{
    const char *order = getenv("CUDA_DEVICE_ORDER");

    if (!order || strcmp(order, "PCI_BUS_ID") != 0)
        qsort(runtime.cards, runtime.count, sizeof *runtime.cards, fastest_first);
    if (!card_is(0, "fault", "unconfined"))
        filter(getenv("CUDA_VISIBLE_DEVICES"), true);
    for (int i = 0; i < runtime.count; i++) {
        if (*card_text(runtime.cards[i], "parent").value) {
            runtime.cards[0] = runtime.cards[i];
            runtime.count = 1;
        }
    }
}

static void apply_rocm_variables(void)
{
    int supported = 0;

    filter(getenv("ROCR_VISIBLE_DEVICES"), false);
    for (int i = 0; i < runtime.count; i++)
        if (!card_is(runtime.cards[i], "fault", "unsupported"))
            runtime.cards[supported++] = runtime.cards[i];
    runtime.count = supported;
    filter(getenv(getenv("HIP_VISIBLE_DEVICES") ? "HIP_VISIBLE_DEVICES" : "CUDA_VISIBLE_DEVICES"),
           false);
}

static void log_start(const char *vendor)
{
    FILE *log = fopen(path_of(0, "../starts").value, "ae");

    if (log) {
        fprintf(log, "%s\n", vendor);
        fclose(log);
    }
}

int runtime_start(const char *vendor)
{
    if (runtime.started)
        return runtime.error;
    runtime.started = true;
    log_start(vendor);
    runtime.count = reachable_cards(vendor, runtime.cards);
    (strcmp(vendor, "amd") == 0 ? apply_rocm_variables : apply_cuda_variables)();
    runtime.error = card_is(0, "fault", "stub") ? STUB_LIBRARY
                    : runtime.count             ? SUCCESS
                                                : NO_DEVICE;
    for (int i = 0; i < runtime.count; i++) {
        while (card_is(runtime.cards[i], "fault", "hanging"))
            usleep(50000);
        if (card_is(runtime.cards[i], "fault", "lost"))
            runtime.error = UNKNOWN_ERROR;
    }
    return runtime.error;
}

int runtime_count(int *count)
{
    *count = runtime.error ? 0 : runtime.count;
    return runtime.error;
}

int runtime_card(int ordinal)
{
    return runtime.error || ordinal < 0 || ordinal >= runtime.count ? -1 : runtime.cards[ordinal];
}

int runtime_text(int ordinal, const char *name, char *text, int size)
{
    if (runtime_card(ordinal) < 0)
        return INVALID_DEVICE;
    snprintf(text, size, "%s", card_text(runtime_card(ordinal), name).value);
    return SUCCESS;
}

static void publish(int ordinal)
{
    const char *busy = getenv("STANDIN_BUSY");

    lseek(runtime.claims[ordinal], 0, SEEK_SET);
    dprintf(runtime.claims[ordinal], "%20lld %s\n", runtime.bytes[ordinal],
            busy              ? busy
            : runtime.filling ? "100"
                              : "0");
}

static bool is_taken(int card)
{
    long long mode = card_number(card, "compute_mode", 0);

    return mode == COMPUTE_PROHIBITED ||
           (mode == COMPUTE_EXCLUSIVE && card_users(card, (struct user[MAX_USERS]){0}) > 0);
}

static void unbind(void)
{
    cpu_set_t all;

    memset(&all, 0xff, sizeof all);
    sched_setaffinity(0, sizeof all, &all);
}

int runtime_open(int ordinal)
{
    int card = runtime_card(ordinal);
    char name[32];

    if (card < 0)
        return runtime.error ? runtime.error : INVALID_DEVICE;
    if (card_is(card, "fault", "dead"))
        return ECC_ERROR;
    runtime.current = ordinal;
    if (runtime.claims[ordinal] > 0)
        return SUCCESS;
    if (is_taken(card))
        return DEVICE_TAKEN;
    if (card_is(card, "fault", "unbinding"))
        unbind();
    snprintf(name, sizeof name, "users/%lld", getpid() + card_number(card, "pid_offset", 0));
    runtime.claims[ordinal] =
        open(path_of(card, name).value, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    flock(runtime.claims[ordinal], LOCK_EX);
    publish(ordinal);
    return SUCCESS;
}

/* The pages are never touched unless they are copied to, so gigabytes cost nothing. */
int runtime_allocate(void **memory, size_t size)
{
    int error = runtime_open(runtime.current), card = runtime_card(runtime.current);

    if (error)
        return error;

    int turn = open(path_of(card, "users").value, O_RDONLY | O_CLOEXEC);

    if (turn < 0)
        return UNKNOWN_ERROR;
    flock(turn, LOCK_EX);
    if (card_used_bytes(card) + (long long)size > card_number(card, "memory", 0)) {
        error = OUT_OF_MEMORY;
    } else {
        *memory = mmap(NULL, size, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        runtime.bytes[runtime.current] += (long long)size;
        publish(runtime.current);
    }
    close(turn);
    return error;
}

int runtime_current(void)
{
    return runtime_card(runtime.current);
}

int runtime_free_memory(size_t *free, size_t *total)
{
    *total = card_number(runtime_current(), "memory", 0);
    *free = *total - card_used_bytes(runtime_current());
    return SUCCESS;
}

int runtime_copy(void *to, const void *from, size_t size)
{
    memcpy(to, from, size < TOUCHED_BYTES ? size : TOUCHED_BYTES);
    if (size && card_is(runtime_current(), "fault", "corrupting"))
        ++*(char *)to;
    usleep(size / card_number(runtime_current(), "copy_mb_per_s", 600));
    return SUCCESS;
}

int runtime_fill(void *memory, uint32_t first, uint32_t step)
{
    uint32_t *words = memory;

    runtime.filling = true;
    publish(runtime.current);
    for (uint32_t i = 0; i < TOUCHED_BYTES / sizeof *words; i++)
        words[i] = first + i * step;
    usleep(FILL_US);
    return SUCCESS;
}

const char *runtime_error_text(int error)
{
    switch (error) {
    case OUT_OF_MEMORY:
        return "out of memory";
    case DEVICE_TAKEN:
        return "CUDA-capable device(s) is/are busy or unavailable";
    case NO_JIT_COMPILER:
        return "PTX JIT compiler library not found";
    case NO_DEVICE:
        return "no device is detected";
    case INVALID_DEVICE:
        return "invalid device ordinal";
    case ECC_ERROR:
        return "uncorrectable ECC error encountered";
    default:
        return "unknown error";
    }
}

/* A libFuzzer target. The input is a journal, cut into two segments at its first byte 0x1d, and
 * also a pack of logs. From the top of the tree:
 *
 *   clang -g -O1 -fsanitize=fuzzer,address,undefined -D_GNU_SOURCE -Iinclude tests/fuzz/journal.c \
 *       $(find runtime/base runtime/journal runtime/rundir -name '*.c') \
 *       $(pkg-config --cflags --libs libcjson libxxhash) -o fuzz-journal
 *
 * Seed it with a journal whose sums were removed, or nearly every mutation is plain damage. */
#include <assert.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../../runtime/journal/codec.h"
#include "gpufarm/base/buffer.h"
#include "gpufarm/base/error.h"
#include "gpufarm/base/system.h"
#include "gpufarm/run/history.h"
#include "gpufarm/run/layout.h"
#include "gpufarm/run/logs.h"

#define FIRST "journal/000001.jsonl"
#define SECOND "journal/000002.jsonl"
#define PACK "host.pack"

static struct gf_error err;

static void append(const char *path, const char *bytes, size_t size)
{
    int fd = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);

    if (gf_write_all(fd, bytes, size) < 0 || close(fd) < 0)
        abort();
}

/* Whatever was read can be written, and then reads the same. */
static void check_record(void *context, const struct gf_record *record)
{
    static struct gf_buffer once, twice;
    static struct gf_arena arena;
    struct gf_record copy;

    (void)context;
    gf_record_encode(record, &once);
    if (gf_record_decode(once.data, once.length - 1, &arena, &copy) != GF_LINE_RECORD)
        abort();
    gf_record_encode(&copy, &twice);
    assert(strcmp(once.data, twice.data) == 0);
    if (record->type == GF_RECORD_ATTEMPT)
        gf_attempt_cause(&record->attempt);
    gf_buffer_clear(&once);
    gf_buffer_clear(&twice);
    gf_arena_reset(&arena);
}

static void check_alike(struct gf_run *whole, const struct gf_run *stepwise)
{
    assert(gf_run_last_id(whole) == gf_run_last_id(stepwise));
    for (uint32_t id = 1; id <= gf_run_last_id(whole); id++) {
        const struct gf_run_task *task = gf_run_task(whole, id);

        assert(task->state == gf_run_task(stepwise, id)->state);
        if (task->key && gf_run_task(whole, gf_run_find(whole, task->key))->key != task->key)
            abort();
    }
}

static void replay(const char *bytes, size_t size)
{
    const char *cut = memchr(bytes, 0x1d, size);
    size_t first = cut ? (size_t)(cut - bytes) : size;
    struct gf_run *runs[] = {gf_run_create(true), gf_run_create(true)};
    struct gf_history *whole = gf_history_create(runs[0]), *stepwise = gf_history_create(runs[1]);

    gf_run_observe(runs[0], check_record, NULL);
    append(FIRST, bytes, first / 2);
    gf_history_load(stepwise, ".", &err);
    append(FIRST, bytes + first / 2, first - first / 2);
    if (cut)
        append(SECOND, cut + 1, size - first - 1);
    gf_history_load(stepwise, ".", &err);
    if (gf_history_load(whole, ".", &err) == 0) {
        check_alike(runs[0], runs[1]);
        assert(!gf_history_damage(whole) == !gf_history_damage(stepwise));
    }
    gf_history_destroy(whole);
    gf_history_destroy(stepwise);
    gf_run_destroy(runs[0]);
    gf_run_destroy(runs[1]);
    unlink(FIRST);
    unlink(SECOND);
}

static void count_bytes(void *total, const char *bytes, size_t size)
{
    (void)bytes;
    *(size_t *)total += size;
}

static void read_pack(const char *bytes, size_t size)
{
    struct gf_log_reader *reader = gf_log_reader_create(".");

    for (size_t part = 0, half = size / 2; part < 2; part++) {
        size_t total = 0;

        append(PACK, bytes + part * half, part ? size - half : half);
        gf_log_read(reader, &(struct gf_log_name){PACK, 1, 1}, SIZE_MAX, count_bytes, &total, &err);
        assert(total <= size);
    }
    gf_log_reader_destroy(reader);
    unlink(PACK);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char folder[] = "/dev/shm/gpufarm-fuzz-XXXXXX";
    int home = open(".", O_PATH | O_CLOEXEC);

    if (!mkdtemp(folder) || chdir(folder) < 0 || gf_make_folder("journal", 0700) < 0)
        abort();
    replay((const char *)data, size);
    read_pack((const char *)data, size);
    if (rmdir("journal") < 0 || fchdir(home) < 0 || rmdir(folder) < 0)
        abort();
    close(home);
    return 0;
}

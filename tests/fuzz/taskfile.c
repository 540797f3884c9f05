/* A libFuzzer target for the task file reader. From the top of the source tree:
 *
 *   clang -g -O1 -fsanitize=fuzzer,address,undefined -D_GNU_SOURCE -Iinclude \
 *       tests/fuzz/taskfile.c $(find runtime/{base,shell,taskfile} -name '*.c') -lxxhash -lm
 *   ./a.out -dict=tests/fuzz/taskfile.dict -max_total_time=600
 */
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "gpufarm/base/buffer.h"
#include "gpufarm/base/map.h"
#include "gpufarm/base/text.h"
#include "gpufarm/tasks/taskfile.h"

/* Starting bash takes a hundred times longer than the rest, so most inputs do not find it. */
#define ONE_IN_WITH_BASH 128

static void check_list(struct gf_taskfile *file)
{
    const struct gf_task_list *list = gf_taskfile_list(file);
    struct gf_map keys = {0};
    struct gf_buffer doubts = {0};

    for (size_t i = 0; i < list->tasks.count; i++) {
        const struct gf_task *task = &list->tasks.items[i];

        assert(task->options && task->line && (!task->command || *task->command));
        assert(!task->notes->name || gf_taskfile_find(file, task->notes->name) == (int64_t)i);
        assert(!task->notes->tags || task->notes->tags[strlen(task->notes->tags) - 1] == '\n');
        assert(!gf_map_get(&keys, task->key));
        gf_map_put(&keys, task->key, 1);
        if (task->command)
            gf_task_doubt(task, &doubts);
    }
    for (size_t i = 0; i < list->edges.count; i++) {
        const struct gf_edge *edge = &list->edges.items[i];

        assert(edge->parent != edge->child &&
               GF_MAX(edge->parent, edge->child) < list->tasks.count);
    }
    gf_map_free(&keys);
    gf_buffer_free(&doubts);
}

static void add_source(struct gf_taskfile *file, uint32_t source, const uint8_t *data, size_t size)
{
    struct gf_buffer problems = {0}, printable = {0};
    size_t before = gf_taskfile_list(file)->tasks.count;
    int result = gf_taskfile_add(file, source, "fuzz", (const char *)data, size, NULL, &problems);

    assert((result < 0) == (problems.length > 0));
    assert(result == 0 || gf_taskfile_list(file)->tasks.count == before);
    gf_add_printable(&printable, problems.data, problems.length);
    assert(printable.length == problems.length);
    check_list(file);
    gf_buffer_free(&problems);
    gf_buffer_free(&printable);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct gf_taskfile_settings settings = {.defaults = GF_TASK_DEFAULTS, .origin = "."};

    setenv("PATH", gf_hash(data, size, 0) % ONE_IN_WITH_BASH ? "/dev/null" : "/usr/bin:/bin", 1);

    struct gf_taskfile *file = gf_taskfile_create(&settings);

    add_source(file, 0, data, size);
    add_source(file, 1, data + size / 2, size - size / 2);
    gf_taskfile_destroy(file);
    return 0;
}

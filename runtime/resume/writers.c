#include "writers.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "gpufarm/base/buffer.h"
#include "gpufarm/base/clock.h"
#include "gpufarm/base/map.h"
#include "gpufarm/tasks/products.h"

/* A folder that is named by the second is shared by tasks that start at most this far apart. */
#define SAME_SECOND_US (2 * GF_SECOND)
#define TIME_OF_DAY "*[0-2][0-9]?([-_:.h])[0-5][0-9]?([-_:.m])[0-5][0-9]*/*"

/* A file as an attempt left it. */
struct write {
    uint32_t id;
    uint32_t hash;
    int64_t mtime_ns;
    int64_t same_since_us;
    int64_t start_us, end_us; /* of the attempt */
    const char *outputs;      /* likewise; a task's results are that attempt's while it has these */
    bool is_redirect;
    bool is_empty;
};

struct gf_writers {
    const struct gf_run *run;
    GF_ARRAY(struct gf_written) tasks; /* by id; only up to the last that has something to keep */
    GF_ARRAY(struct write) writes;
    struct gf_map latest; /* from a file to its place in 'writes', plus 1 */
    struct gf_map others; /* the products that 'latest' does not hold by path alone */
    GF_ARRAY(struct gf_overwrite) overwrites;
    struct gf_strings texts;
    uint32_t pass;
    uint32_t period;
};

struct gf_writers *gf_writers_create(const struct gf_run *run)
{
    struct gf_writers *writers = gf_alloc(1, sizeof *writers);

    writers->run = run;
    writers->period = 1;
    return writers;
}

void gf_writers_destroy(struct gf_writers *writers)
{
    free(writers->tasks.items);
    free(writers->writes.items);
    free(writers->overwrites.items);
    gf_map_free(&writers->latest);
    gf_map_free(&writers->others);
    gf_strings_free(&writers->texts);
    free(writers);
}

static struct gf_written *task_at(struct gf_writers *writers, uint32_t id)
{
    while (writers->tasks.count <= id)
        GF_PUSH(writers->tasks, (struct gf_written){0});
    return &writers->tasks.items[id];
}

static void forget_results(struct gf_written *task)
{
    *task = (struct gf_written){.ran_in = task->ran_in, .is_dependent = task->is_dependent};
}

static void enter_pass(struct gf_writers *writers, uint32_t pass)
{
    if (pass <= writers->pass)
        return;
    writers->pass = pass;
    for (size_t id = 0; id < writers->tasks.count; id++)
        forget_results(&writers->tasks.items[id]);
    writers->writes.count = writers->overwrites.count = 0;
    gf_map_free(&writers->latest);
    writers->latest = (struct gf_map){0};
}

static void add_overwrite(struct gf_writers *writers, const struct write *victim,
                          struct gf_overwrite overwrite)
{
    struct gf_written *task = task_at(writers, victim->id);

    if (task->outputs != victim->outputs)
        return;
    overwrite.path = gf_strings_keep(&writers->texts, overwrite.path);
    overwrite.earlier = task->overwrite;
    GF_PUSH(writers->overwrites, overwrite);
    task->overwrite = writers->overwrites.count;
}

/* A later task is taken to mean it when it rewrites a file, unless both just redirect there, or
 * both got its folder's name from the clock. */
static bool is_accident(const struct write *first, const struct write *second, const char *path)
{
    return (first->is_redirect && second->is_redirect) ||
           (second->start_us - first->start_us < SAME_SECOND_US &&
            fnmatch(TIME_OF_DAY, path, FNM_EXTMATCH) == 0);
}

/* 'second' ended later. If both saw the same file at their ends, nothing tells whose it is; and two
 * open redirections mix their output. */
static void compare(struct gf_writers *writers, const struct write *first,
                    const struct write *second, const char *path)
{
    bool overlap = second->start_us < first->end_us;
    bool saw_one_file = first->mtime_ns == second->mtime_ns;

    if (first->id == second->id || (first->is_empty && second->is_empty) ||
        (first->hash && first->hash == second->hash && !saw_one_file))
        return;
    if (overlap || is_accident(first, second, path))
        add_overwrite(writers, first, (struct gf_overwrite){path, second->id, 0, overlap});
    if (overlap && (saw_one_file || first->is_redirect))
        add_overwrite(writers, second, (struct gf_overwrite){path, first->id, 0, overlap});
}

/* Whether it found what it then wrote itself, put there while the other ran. */
static bool repeats(const struct write *write, const struct write *other)
{
    return write->same_since_us > other->start_us && write->same_since_us <= other->end_us &&
           write->start_us < other->end_us;
}

static void note_write(struct gf_writers *writers, const struct write *write, const char *path,
                       const char *host)
{
    uint64_t key = gf_hash_text(path, host && gf_is_node_local(path) ? gf_hash_text(host, 0) : 0);
    uint32_t place = gf_map_get(&writers->latest, key);

    if (!place) {
        GF_PUSH(writers->writes, *write);
        gf_map_put(&writers->latest, key, writers->writes.count);
        return;
    }

    struct write *known = &writers->writes.items[place - 1];
    bool is_latest = write->end_us >= known->end_us;
    const struct write *first = is_latest ? known : write, *second = is_latest ? write : known;

    /* One that only repeated the other says nothing of what a third task has lost. */
    if (repeats(first, second)) {
        *known = *second;
    } else if (repeats(second, first)) {
        int64_t end_us = second->end_us;

        *known = *first;
        known->end_us = end_us;
    } else {
        compare(writers, first, second, path);
        *known = *second;
    }
}

static void note_success(struct gf_writers *writers, const struct gf_attempt *attempt)
{
    struct gf_written *task = task_at(writers, attempt->task_id);
    struct write write = {attempt->task_id, .start_us = GF_MAX(attempt->start_unix_us, 0)};
    struct gf_product product;
    GF_AUTO_BUFFER(outputs);

    forget_results(task);
    gf_run_expand(writers->run, attempt->texts[GF_TEXT_OUTPUTS], &outputs);
    write.outputs = task->outputs = gf_strings_keep(&writers->texts, outputs.data);
    task->host = task->outputs ? gf_strings_keep(&writers->texts, attempt->host) : NULL;
    if (__builtin_add_overflow(write.start_us, attempt->wall_us, &write.end_us))
        return;
    for (const char *list = write.outputs; gf_product_next(&list, &product);) {
        write.hash = product.hash;
        write.mtime_ns = product.mtime_ns;
        write.same_since_us = product.same_since_us;
        write.is_redirect = product.kind == GF_PRODUCT_REDIRECTED;
        write.is_empty = !product.size;
        if (gf_is_whole(product.kind) && product.kind != GF_PRODUCT_UPDATED)
            note_write(writers, &write, product.path, attempt->host);
        if (!gf_is_whole(product.kind) || gf_is_node_local(product.path))
            gf_map_put(&writers->others, gf_hash_text(product.path, 0), true);
    }
}

/* A run in which nothing is known to be written keeps no table. */
static void note_attempt(struct gf_writers *writers, const struct gf_attempt *attempt)
{
    enter_pass(writers, attempt->pass);
    if (attempt->pass < writers->pass ||
        (!writers->texts.texts.count && !attempt->texts[GF_TEXT_OUTPUTS]))
        return;
    task_at(writers, attempt->task_id)->ran_in = writers->period;
    if (attempt->outcome == GF_OUTCOME_DONE)
        note_success(writers, attempt);
}

static void note_mark(struct gf_writers *writers, const struct gf_mark_record *mark)
{
    if (mark->mark == GF_MARK_REDO && mark->id < writers->tasks.count) {
        forget_results(task_at(writers, mark->id));
    } else if (mark->mark == GF_MARK_KEPT && mark->outputs) {
        struct gf_written *task = task_at(writers, mark->id);

        task->outputs = gf_strings_keep(&writers->texts, mark->outputs);
        task->overwrite = 0;
        task->is_accepted = true;
    }
}

void gf_writers_note(struct gf_writers *writers, const struct gf_record *record)
{
    if (record->type == GF_RECORD_ATTEMPT)
        note_attempt(writers, &record->attempt);
    else if (record->type == GF_RECORD_MARK)
        note_mark(writers, &record->mark);
    else if (record->type == GF_RECORD_SESSION)
        enter_pass(writers, record->session.pass);
    else if (record->type == GF_RECORD_FINISH)
        writers->period++;
    else if (record->type == GF_RECORD_TASK && record->task.dependent)
        task_at(writers, record->task.id)->is_dependent = true;
}

const struct gf_written *gf_writers_task(const struct gf_writers *writers, uint32_t id)
{
    static const struct gf_written nothing;

    return id < writers->tasks.count ? &writers->tasks.items[id] : &nothing;
}

const struct gf_overwrite *gf_writers_overwrite(const struct gf_writers *writers, uint32_t number)
{
    return number && number <= writers->overwrites.count ? &writers->overwrites.items[number - 1]
                                                         : NULL;
}

bool gf_writers_made(const struct gf_writers *writers, const char *path)
{
    for (const char *end = strchr(path, '\0'); end; end = memrchr(path, '/', end - path))
        if (gf_map_get(&writers->others, gf_hash(path, end - path, 0)))
            return true;
    return gf_map_get(&writers->latest, gf_hash_text(path, 0));
}

bool gf_writers_ran_lately(const struct gf_writers *writers, uint32_t id)
{
    return gf_writers_task(writers, id)->ran_in == writers->period;
}

#include "inventory.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "account.h"
#include "gpufarm/base/system.h"
#include "gpufarm/transport/message.h"
#include "gpufarm/transport/protocol.h"

/* Looks at a running task's files begin at this age, and then grow rarer. */
#define FIRST_LOOK_US (3 * GF_MILLISECOND)
#define LOOKS_PER_AGE 16
#define MAX_LOOK_INTERVAL_US GF_SECOND
#define REST_PER_LOOK 200

/* With this many waiting, the disk cannot keep up and the next task waits. Each has a descriptor.
 */
#define MAX_WAITING 256

struct job {
    struct gf_account *account;
    uint64_t lease; /* 0 if nothing is owed */
    int64_t end_ns;
};

typedef GF_ARRAY(struct job) jobs;

struct gf_inventory {
    FILE *agent;
    const char *run_dir;
    char *hashes;

    /* The loop's. */
    bool has_thread;
    struct gf_account *account; /* the current task's */
    struct gf_trace *trace;
    const char *scripts;
    bool names_files, was_shown;
    size_t shown_trace_size;
    int64_t start_us, look_us;
    struct gf_buffer named, script_list;
    struct gf_files *script_files;

    /* Shared. The thread frees each account that it has been shown, once that is in 'ended'. */
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    struct gf_account *running; /* wants a look, or NULL */
    jobs ended;
    bool is_working;
    int64_t rested_us;
};

static int64_t clock_ns(clockid_t clock)
{
    struct timespec now;

    clock_gettime(clock, &now);
    return now.tv_sec * GF_SECOND * 1000 + now.tv_nsec;
}

struct gf_inventory *gf_inventory_create(FILE *agent)
{
    struct gf_inventory *inventory = gf_alloc(1, sizeof *inventory);

    inventory->agent = agent;
    inventory->script_files = gf_files_create();
    pthread_mutex_init(&inventory->mutex, NULL);
    gf_condition_init(&inventory->changed);
    return inventory;
}

void gf_inventory_place(struct gf_inventory *inventory, const char *run_dir, const char *hashes)
{
    inventory->run_dir = run_dir;
    inventory->hashes = gf_strdup(hashes);
}

static void add_report(struct gf_stock *stock, const struct job *job, struct gf_buffer *reports)
{
    struct gf_logged logged = {job->lease, true};
    struct gf_message *message = GF_MESSAGE(GF_LOGGED, &logged, NULL);
    struct gf_statement statement = {0};

    gf_statement_make(&statement, gf_account_files(job->account), stock);
    for (int i = 0; i < GF_ATTEMPT_TEXTS; i++)
        message->texts[i] = statement.texts[i].length ? statement.texts[i].data : NULL;
    message->texts[GF_LOGGED_SETS] = statement.sets.data;
    gf_message_put(reports, message);
    gf_statement_free(&statement);
}

/* A dependent must not start within the tick that stamped its parent's files, or it would take
 * them for its own. */
static void await_tick(int64_t end_ns)
{
    for (int naps = 0; naps < 10 && clock_ns(CLOCK_REALTIME_COARSE) <= end_ns; naps++)
        gf_sleep_us(GF_MILLISECOND);
}

static void take_stock(FILE *agent, struct gf_stock *stock, struct gf_account *running,
                       const jobs *ended)
{
    GF_AUTO_BUFFER(reports);

    gf_stock_renew(stock);
    if (running)
        gf_account_want(running, stock, 0);
    for (size_t i = 0; i < ended->count; i++)
        if (ended->items[i].lease)
            gf_account_want(ended->items[i].account, stock, ended->items[i].end_ns);
    gf_files_look(gf_stock_files(stock));
    if (running)
        gf_account_note(running, stock);
    for (size_t i = 0; i < ended->count; i++) {
        if (ended->items[i].lease)
            add_report(stock, &ended->items[i], &reports);
        gf_account_destroy(ended->items[i].account);
    }
    if (!reports.length)
        return;
    await_tick(ended->items[ended->count - 1].end_ns);
    fwrite(reports.data, 1, reports.length, agent);
    fflush(agent);
}

static void *work(void *argument)
{
    struct gf_inventory *inventory = argument;
    struct gf_stock *stock = gf_stock_create(inventory->hashes);

    pthread_mutex_lock(&inventory->mutex);
    for (;;) {
        while (!inventory->running && !inventory->ended.count)
            pthread_cond_wait(&inventory->changed, &inventory->mutex);

        struct gf_account *running = inventory->running;
        GF_AUTO_FREE jobs ended = inventory->ended;
        int64_t cpu_us = gf_thread_cpu_us();

        inventory->running = NULL;
        inventory->ended = (jobs){0};
        inventory->is_working = true;
        pthread_cond_broadcast(&inventory->changed);
        pthread_mutex_unlock(&inventory->mutex);
        take_stock(inventory->agent, stock, running, &ended);
        pthread_mutex_lock(&inventory->mutex);
        if (!ended.count)
            inventory->rested_us =
                gf_monotonic_us() + REST_PER_LOOK * (gf_thread_cpu_us() - cpu_us);
        inventory->is_working = false;
        pthread_cond_broadcast(&inventory->changed);
    }
    return NULL;
}

/* With the mutex, which it lets go. */
static void wake(struct gf_inventory *inventory)
{
    pthread_mutex_unlock(&inventory->mutex);
    pthread_cond_broadcast(&inventory->changed);
    if (!inventory->has_thread)
        pthread_detach(gf_start_thread(work, inventory));
    inventory->has_thread = true;
}

struct gf_trace *gf_inventory_begin(struct gf_inventory *inventory, const struct gf_message *order,
                                    const struct gf_env *env, const char *scripts)
{
    const char *const *texts = order->texts;

    assert(!inventory->account);
    gf_buffer_clear(&inventory->named);
    gf_files_named(texts[GF_ORDER_COMMAND], texts[GF_ORDER_DIR], env, &inventory->named);
    inventory->scripts = scripts;
    inventory->names_files =
        *scripts || inventory->named.length || texts[GF_ORDER_INPUTS] || texts[GF_ORDER_OUTPUTS];
    inventory->was_shown = false;
    inventory->shown_trace_size = 0;
    inventory->start_us = gf_monotonic_us();
    inventory->look_us = inventory->start_us + FIRST_LOOK_US;
    inventory->trace = gf_trace_create();
    inventory->account = gf_account_open(
        &(struct gf_account_terms){inventory->run_dir, texts[GF_ORDER_DIR], texts[GF_ORDER_INPUTS],
                                   texts[GF_ORDER_OUTPUTS], scripts, inventory->named.data},
        inventory->trace,
        (struct gf_task_span){clock_ns(CLOCK_REALTIME_COARSE), .start = clock_ns(CLOCK_REALTIME)});
    return inventory->trace;
}

/* A file is hashed soon after the task has opened it, to tell a later touch from an edit. */
int64_t gf_inventory_tend(struct gf_inventory *inventory, int64_t now_us)
{
    if (now_us < inventory->look_us)
        return inventory->look_us;

    size_t trace_size = gf_trace_size(inventory->trace);
    bool is_first = inventory->names_files && !inventory->was_shown;

    pthread_mutex_lock(&inventory->mutex);
    if (is_first || (trace_size > inventory->shown_trace_size && now_us >= inventory->rested_us)) {
        inventory->running = inventory->account;
        inventory->was_shown = true;
        inventory->shown_trace_size = trace_size;
        wake(inventory);
    } else {
        pthread_mutex_unlock(&inventory->mutex);
    }
    inventory->look_us =
        now_us + FIRST_LOOK_US +
        GF_MIN((now_us - inventory->start_us) / LOOKS_PER_AGE, MAX_LOOK_INTERVAL_US);
    return inventory->look_us;
}

bool gf_inventory_has_files(const struct gf_inventory *inventory)
{
    return inventory->names_files || !gf_trace_is_empty(inventory->trace);
}

const char *gf_inventory_scripts(struct gf_inventory *inventory)
{
    GF_AUTO_FREE char *named = gf_strdup(inventory->scripts);
    struct gf_strings paths = {0};

    for (char *rest = named, *path; (path = strsep(&rest, "\n")) && *path;) {
        GF_AUTO_FREE char *listed = gf_path_listed(NULL, path);

        gf_strings_add(&paths, listed);
    }
    gf_buffer_clear(&inventory->script_list);
    gf_files_list(inventory->script_files, &paths, INT64_MAX, &inventory->script_list);
    gf_strings_free(&paths);
    return inventory->script_list.length ? inventory->script_list.data : NULL;
}

void gf_inventory_end(struct gf_inventory *inventory, uint64_t pending_lease)
{
    struct job job = {inventory->account, pending_lease, clock_ns(CLOCK_REALTIME)};

    inventory->account = NULL;
    if (!pending_lease && !inventory->was_shown) {
        gf_account_destroy(job.account);
        return;
    }
    pthread_mutex_lock(&inventory->mutex);
    inventory->running = NULL;
    while (inventory->ended.count >= MAX_WAITING)
        pthread_cond_wait(&inventory->changed, &inventory->mutex);
    GF_PUSH(inventory->ended, job);
    wake(inventory);
}

void gf_inventory_finish(struct gf_inventory *inventory)
{
    pthread_mutex_lock(&inventory->mutex);
    while (inventory->ended.count || inventory->is_working)
        pthread_cond_wait(&inventory->changed, &inventory->mutex);
    pthread_mutex_unlock(&inventory->mutex);
}

/* Which of the task's cards a step, and each of its ranks, sees. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "gpufarm/base/buffer.h"
#include "gpufarm/base/clock.h"
#include "gpufarm/base/env.h"
#include "gpufarm/base/error.h"
#include "gpufarm/base/map.h"
#include "gpufarm/base/set.h"
#include "gpufarm/base/text.h"
#include "step.h"

/* A step holds a card by locking a byte. Such a lock survives exec, is not inherited by children
 * and ends with the process. This file is on every host, and nothing else has a use for it. */
#define LOCKED_FILE "/dev/full"
#define RETRY_US (50 * GF_MILLISECOND)

/* Set once a step has chosen its cards. One that is started within it must not wait for them. */
#define HOLDER_VARIABLE "GPUFARM_STEP_HAS_GPUS"

static int count_cards(const struct gf_env *env)
{
    const char *count = gf_env_get(env, "SLURM_GPUS_ON_NODE");

    return count ? (int)strtoul(count, NULL, 10) % GF_SET_SIZE : 0;
}

static struct gf_set range(int first, int count)
{
    struct gf_set places = {0};

    while (count--)
        gf_set_add(&places, first++);
    return places;
}

/* Keeps the entries at these places in a list. Returns false if there is no such list. */
static bool narrow_list(struct gf_env *env, const char *name, const struct gf_set *places)
{
    GF_AUTO_FREE char *list = gf_strdup_or_null(gf_env_get(env, name));
    GF_AUTO_BUFFER(kept);
    char *rest = list, *entry;

    if (!list || !*list)
        return false;
    for (int place = 0; place < GF_SET_SIZE && (entry = strsep(&rest, ",")); place++)
        if (gf_set_has(places, place))
            gf_buffer_printf(&kept, "%s%s", kept.length ? "," : "", entry);
    gf_env_export(env, name, gf_buffer_text(&kept));
    return true;
}

/* Where ROCr has a list, the other two count within it. */
static void narrow(struct gf_env *env, const struct gf_set *places)
{
    struct gf_set leading = range(0, gf_set_count(places));
    bool has_rocr = narrow_list(env, "ROCR_VISIBLE_DEVICES", places);

    narrow_list(env, "HIP_VISIBLE_DEVICES", has_rocr ? &leading : places);
    narrow_list(env, "CUDA_VISIBLE_DEVICES", has_rocr ? &leading : places);
    gf_env_export_int(env, "SLURM_GPUS_ON_NODE", gf_set_count(places));
}

/* Tasks may share a card, so each has bytes of its own. */
static off_t first_byte(const struct gf_env *env)
{
    static const char *const identity[] = {"GPUFARM_SESSION", "GPUFARM_TASK_ID", "GPUFARM_REPEAT"};
    uint64_t hash = 0;

    for (size_t i = 0; i < GF_COUNT(identity); i++)
        if (gf_env_get(env, identity[i]))
            hash = gf_hash_text(gf_env_get(env, identity[i]), hash);
    return (off_t)(hash >> 2) / GF_SET_SIZE * GF_SET_SIZE;
}

static bool set_lock(int fd, short type, off_t start, off_t length)
{
    return fcntl(fd, F_SETLK, &(struct flock){.l_type = type, .l_start = start, .l_len = length}) ==
           0;
}

/* All or none, so that two steps never hold half each. */
static bool try_to_hold(int fd, off_t first, int cards, int wanted, struct gf_set *held)
{
    *held = (struct gf_set){0};
    for (int place = 0; place < cards && gf_set_count(held) < wanted; place++)
        if (set_lock(fd, F_WRLCK, first + place, 1))
            gf_set_add(held, place);
    if (gf_set_count(held) < wanted)
        set_lock(fd, F_UNLCK, first, cards);
    return gf_set_count(held) == wanted;
}

static int hold(const struct gf_env *env, int wanted, struct gf_set *held, struct gf_error *err)
{
    int fd = open(LOCKED_FILE, O_WRONLY);

    if (fd < 0)
        return gf_fail_errno(err, "cannot open %s", LOCKED_FILE);

    /* Out of the way of the descriptors that scripts redirect, since closing it would unlock. */
    int high = fcntl(fd, F_DUPFD, 200);

    close(fd);
    if (high < 0)
        return gf_fail_errno(err, "cannot keep %s open", LOCKED_FILE);
    for (int tries = 0; !try_to_hold(high, first_byte(env), count_cards(env), wanted, held);
         tries++) {
        if (!tries)
            gf_say("waiting for another step of this task to free a GPU; --overlap would share it");
        gf_sleep_us(RETRY_US * (1 + getpid() % 7) / 4);
    }
    return 0;
}

static int cards_wanted(const struct gf_step *step)
{
    int shared = step->ranks_per_card ? (step->ranks - 1) / step->ranks_per_card + 1 : 0;

    return GF_MAX(step->cards, GF_MAX(step->ranks * step->cards_per_rank, shared));
}

int gf_step_take_cards(const struct gf_step *step, struct gf_env *env, struct gf_error *err)
{
    int wanted = cards_wanted(step), cards = count_cards(env);

    if (wanted > cards)
        return gf_fail(err,
                       "this step asks for %d GPU%s, but its gpufarm task has %d; put "
                       "'#GPUFARM task gpus=%d' before the task's line",
                       wanted, gf_plural(wanted), cards, wanted);
    if (!wanted)
        return 0;

    struct gf_set held = range(0, wanted);

    if (!step->values[GF_SRUN_OVERLAP] && !gf_env_get(env, HOLDER_VARIABLE) &&
        hold(env, wanted, &held, err) < 0)
        return -1;
    gf_env_set(env, HOLDER_VARIABLE, "1");
    narrow(env, &held);
    return 0;
}

void gf_step_bind_cards(const struct gf_step *step, int rank, struct gf_env *env)
{
    int cards = count_cards(env);
    struct gf_set own;

    if (step->cards_per_rank)
        own = range(rank * step->cards_per_rank, step->cards_per_rank);
    else if (step->ranks_per_card)
        own = range(rank / step->ranks_per_card, 1);
    else if (step->spreads_cards && cards)
        own = range(rank * cards / step->ranks, GF_MAX(cards / step->ranks, 1));
    else
        return;
    narrow(env, &own);
}

#include "gpufarm/schedule/health.h"

#include <assert.h>
#include <stdlib.h>

#include "gpufarm/base/clock.h"
#include "gpufarm/base/map.h"
#include "gpufarm/run/attempt.h"

#define QUICK_US (60 * GF_SECOND)
#define UNRELIABLE_STREAK 2
#define FIRST_TRIAL_STREAK 3
#define MAX_TRIAL_STREAK 48
#define SUCCESSES_TO_QUARANTINE 2
#define TRUST_US (60 * GF_SECOND)

/* A card on trial rests after each failure, twice as long each time. A sound card thus loses
 * little, and a broken one cannot fail the whole queue while the trial waits for another card. */
#define FIRST_REST_US (500 * GF_MILLISECOND)
#define MAX_REST_US (30 * GF_SECOND)

/* In 'failed_on': the task's latest failure has been dealt with. */
#define SETTLED UINT32_MAX

struct victim {
    uint32_t task;
    bool tried; /* no trial is to pick it */
};

struct card {
    int id;
    bool retired;
    bool checking;
    bool occupied;
    bool yielded; /* to a foreign process, which left a task no room */
    int64_t trusted_until_us;
    int64_t resting_until_us; /* or 0 */

    /* Since its latest success. */
    GF_ARRAY(struct victim) victims;
    size_t released; /* of those */
    int streak;      /* quick failures of different tasks */
    int successes_elsewhere;
    uint32_t trial; /* the task whose result is awaited, plus 1 */
    int64_t rest_us;
};

struct gf_health {
    struct gf_cluster *cluster;
    struct card *cards; /* by id, less 1 */
    int card_count;
    struct gf_map failed_on; /* for each task that has failed, its first card's id or SETTLED */
    int checks;
    int reliable_cards;
    int trial_streak;
    bool any_first_try_success;
    int64_t next_wake_us;
    GF_ARRAY(struct gf_health_action) actions;
    size_t actions_taken;
};

struct gf_health *gf_health_create(struct gf_cluster *cluster)
{
    struct gf_health *health = gf_alloc(1, sizeof *health);
    int count = gf_cluster_totals(cluster)->cards;

    *health = (struct gf_health){cluster,
                                 gf_alloc(count, sizeof(struct card)),
                                 count,
                                 .reliable_cards = count,
                                 .trial_streak = FIRST_TRIAL_STREAK,
                                 .next_wake_us = GF_NEVER};
    for (int i = 0; i < count; i++)
        health->cards[i].id = i + 1;
    return health;
}

void gf_health_destroy(struct gf_health *health)
{
    for (int i = 0; i < health->card_count; i++)
        free(health->cards[i].victims.items);
    free(health->cards);
    free(health->actions.items);
    gf_map_free(&health->failed_on);
    free(health);
}

bool gf_health_next_action(struct gf_health *health, struct gf_health_action *action)
{
    if (health->actions_taken == health->actions.count) {
        health->actions_taken = health->actions.count = 0;
        return false;
    }
    *action = health->actions.items[health->actions_taken++];
    return true;
}

static struct card *card_of(const struct gf_health *health, const struct gf_part *part, int index)
{
    return &health->cards[gf_cluster_card_id(health->cluster, part->node, index) - 1];
}

static bool is_reliable(const struct card *card)
{
    return !card->retired && card->streak < UNRELIABLE_STREAK;
}

static void publish(const struct gf_health *health, const struct card *card)
{
    gf_cluster_mark_card(health->cluster, card->id,
                         card->retired * GF_CARD_RETIRED | card->checking * GF_CARD_CHECKING |
                             (card->yielded || card->resting_until_us) * GF_CARD_RESTING |
                             card->occupied * GF_CARD_OCCUPIED |
                             !is_reliable(card) * GF_CARD_UNRELIABLE);
}

static void release_victims(struct gf_health *health, struct card *card)
{
    while (card->released < card->victims.count)
        GF_PUSH(health->actions,
                (struct gf_health_action){GF_HEALTH_RELEASE,
                                          .task = card->victims.items[card->released++].task});
}

static void excuse_victims(struct gf_health *health, struct card *card)
{
    for (size_t i = 0; i < card->victims.count; i++) {
        uint32_t task = card->victims.items[i].task;

        if (gf_map_get(&health->failed_on, task) != SETTLED)
            GF_PUSH(health->actions, (struct gf_health_action){GF_HEALTH_EXCUSE, .task = task});
        gf_map_put(&health->failed_on, task, SETTLED);
    }
    release_victims(health, card);
    card->victims.count = card->released = 0;
}

void gf_health_retire(struct gf_health *health, int id, enum gf_retirement why)
{
    struct card *card = &health->cards[id - 1];

    if (card->retired)
        return;
    health->reliable_cards -= is_reliable(card);
    health->checks -= card->checking;
    card->retired = true;
    card->checking = false;
    publish(health, card);
    GF_PUSH(health->actions, (struct gf_health_action){GF_HEALTH_RETIRED, id, .retirement = why});
    if (why == GF_RETIRED_FAILED_CHECK || why == GF_RETIRED_FAILS_TASKS)
        excuse_victims(health, card);
    release_victims(health, card);
}

static size_t oldest_recent_victim(const struct card *card)
{
    return card->victims.count - GF_MIN(card->victims.count, MAX_TRIAL_STREAK);
}

static void begin_trial(struct gf_health *health, struct card *card)
{
    for (size_t i = card->victims.count; !card->trial && i-- > oldest_recent_victim(card);) {
        struct victim *victim = &card->victims.items[i];

        if (!victim->tried && gf_map_get(&health->failed_on, victim->task) != SETTLED) {
            victim->tried = true;
            card->trial = victim->task + 1;
            GF_PUSH(health->actions,
                    (struct gf_health_action){GF_HEALTH_TRY, .task = victim->task});
        }
    }
}

/* Draws the conclusions from what is now known of a card. */
static void review(struct gf_health *health, struct card *card)
{
    if (!card->retired && !card->checking && card->streak >= health->trial_streak &&
        health->reliable_cards) {
        /* If every task fails once and then succeeds, success elsewhere proves nothing. */
        if (card->successes_elsewhere < SUCCESSES_TO_QUARANTINE)
            begin_trial(health, card);
        else if (health->any_first_try_success)
            gf_health_retire(health, card->id, GF_RETIRED_FAILS_TASKS);
    }
    if (!card->trial && !card->checking)
        card->resting_until_us = 0;
    if (!card->checking)
        release_victims(health, card);
    publish(health, card);
}

static struct victim *find_recent_victim(const struct card *card, uint32_t task)
{
    for (size_t i = card->victims.count; i-- > oldest_recent_victim(card);)
        if (card->victims.items[i].task == task)
            return &card->victims.items[i];
    return NULL;
}

/* A task that failed has run again, on 'part', or never will if that is NULL. The result speaks for
 * or against all of the cards that it failed on, unless it came from one of them. */
static void record_retry(struct gf_health *health, uint32_t task, const struct gf_part *part,
                         bool succeeded)
{
    uint32_t id = gf_map_get(&health->failed_on, task);
    int trial_streak = health->trial_streak;

    if (!id || id == SETTLED)
        return;
    if (succeeded)
        gf_map_put(&health->failed_on, task, SETTLED);

    int node = gf_cluster_card(health->cluster, (int)id).node;

    for (struct card *card = &health->cards[id - 1]; card < health->cards + health->card_count;
         card++) {
        struct gf_card_info info = gf_cluster_card(health->cluster, card->id);

        if (info.node != node)
            break;

        struct victim *victim = find_recent_victim(card, task);
        bool elsewhere = part && (part->node != node || !gf_set_has(&part->cards, info.index));
        bool awaited = card->trial == task + 1;

        if (victim)
            victim->tried = true;
        if (awaited && elsewhere && !succeeded)
            health->trial_streak =
                GF_MAX(GF_MIN(2 * trial_streak, MAX_TRIAL_STREAK), 2 * card->streak);
        card->successes_elsewhere += (victim || awaited) && elsewhere && succeeded;
        card->trial = awaited ? 0 : card->trial;
        review(health, card);
    }
}

void gf_health_skip(struct gf_health *health, uint32_t task)
{
    record_retry(health, task, NULL, false);
}

void gf_health_succeeded(struct gf_health *health, uint32_t task, const struct gf_part *part)
{
    bool could_judge = health->reliable_cards && health->any_first_try_success;

    health->any_first_try_success |= !gf_map_get(&health->failed_on, task);
    GF_EACH (index, &part->cards) {
        struct card *card = card_of(health, part, index);

        if (card->victims.count && !card->retired) {
            health->reliable_cards += !is_reliable(card);
            release_victims(health, card);
            card->victims.count = card->released = 0;
            card->streak = card->successes_elsewhere = 0;
            card->rest_us = card->trial = 0;
            review(health, card);
        }
    }
    record_retry(health, task, part, true);
    if (!could_judge && health->reliable_cards && health->any_first_try_success)
        for (int i = 0; i < health->card_count; i++)
            review(health, &health->cards[i]);
}

/* A card may die in the middle of a run of bad commands. */
static bool is_due_a_check(const struct gf_health *health, int streak)
{
    return streak == health->trial_streak || (streak >= 8 && (streak & (streak - 1)) == 0);
}

static void blame(struct gf_health *health, struct card *card, bool quick, int64_t now_us)
{
    card->streak += quick;
    health->reliable_cards -= quick && card->streak == UNRELIABLE_STREAK;
    assert(health->reliable_cards >= 0);
    if (!card->checking &&
        (now_us >= card->trusted_until_us || (quick && is_due_a_check(health, card->streak)))) {
        card->checking = true;
        health->checks++;
        GF_PUSH(health->actions, (struct gf_health_action){GF_HEALTH_CHECK, .card = card->id});
    }
    if (card->streak >= health->trial_streak) {
        card->rest_us = GF_MIN(GF_MAX(2 * card->rest_us, FIRST_REST_US), MAX_REST_US);
        card->resting_until_us = now_us + card->rest_us;
        health->next_wake_us = GF_MIN(health->next_wake_us, card->resting_until_us);
    }
    review(health, card);
}

void gf_health_failed(struct gf_health *health, uint32_t task, const struct gf_part *part,
                      int64_t wall_us, int64_t now_us)
{
    uint32_t earlier = gf_map_get(&health->failed_on, task);
    bool again = earlier && earlier != SETTLED;

    record_retry(health, task, part, false);
    gf_map_put(&health->failed_on, task, card_of(health, part, gf_set_next(&part->cards, 0))->id);
    GF_EACH (index, &part->cards) {
        struct card *card = card_of(health, part, index);

        GF_PUSH(card->victims, (struct victim){task, .tried = again});
        if (card->retired)
            excuse_victims(health, card);
        else
            blame(health, card, !again && wall_us < QUICK_US, now_us);
    }
}

void gf_health_checked(struct gf_health *health, int id, bool healthy, int64_t now_us)
{
    struct card *card = &health->cards[id - 1];

    if (!card->checking)
        return;
    if (!healthy) {
        gf_health_retire(health, id, GF_RETIRED_FAILED_CHECK);
        return;
    }
    card->checking = false;
    card->trusted_until_us = now_us + TRUST_US;
    health->checks--;
    review(health, card);
}

int gf_health_checks(const struct gf_health *health)
{
    return health->checks;
}

void gf_health_tick(struct gf_health *health, int64_t now_us)
{
    if (now_us < health->next_wake_us)
        return;
    health->next_wake_us = GF_NEVER;
    for (struct card *card = health->cards; card < health->cards + health->card_count; card++) {
        if (card->resting_until_us > now_us)
            health->next_wake_us = GF_MIN(health->next_wake_us, card->resting_until_us);
        else
            card->resting_until_us = 0;
        publish(health, card);
    }
}

void gf_health_set_occupied(struct gf_health *health, int id, bool occupied)
{
    struct card *card = &health->cards[id - 1];

    card->occupied = occupied;
    card->yielded &= occupied;
    publish(health, card);
}

bool gf_health_yield(struct gf_health *health, const struct gf_part *part, struct gf_need need,
                     unsigned flags)
{
    bool crowded_out = flags & GF_FLAG_OUT_OF_GPU_MEMORY, known = false;

    if (!(flags & GF_FLAG_FOREIGN_PROCESS))
        return false;
    GF_EACH (index, &part->cards) {
        crowded_out |= gf_cluster_card(health->cluster, card_of(health, part, index)->id).exclusive;
        known |= card_of(health, part, index)->occupied;
    }

    /* The flag does not tell on which card the foreign process was. The next readings will. */
    if (!known)
        GF_EACH (index, &part->cards)
            gf_health_set_occupied(health, card_of(health, part, index)->id, true);
    need.avoided_marks = GF_CARD_OCCUPIED;
    if (!crowded_out || !gf_cluster_could_fit(health->cluster, &need, NULL))
        return false;
    GF_EACH (index, &part->cards) {
        struct card *card = card_of(health, part, index);

        card->yielded = card->occupied;
        publish(health, card);
    }
    return true;
}

bool gf_health_wake(struct gf_health *health)
{
    bool any = false;

    for (struct card *card = health->cards; card < health->cards + health->card_count; card++) {
        any |= card->yielded || card->resting_until_us;
        card->yielded = false;
        card->resting_until_us = 0;
        publish(health, card);
    }
    return any;
}

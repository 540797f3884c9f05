#include "gpufarm/farm/selector.h"

#include <fnmatch.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "gpufarm/base/buffer.h"
#include "gpufarm/base/error.h"
#include "gpufarm/base/map.h"
#include "gpufarm/base/text.h"
#include "gpufarm/base/units.h"
#include "gpufarm/farm/plan.h"

#define TAG_PREFIX "tag."

enum kind { NAME, IDS, PATTERN, TAG, FAILED };

struct word {
    const char *text;
    enum kind kind;
    int first_id, last_id;
    bool is_name; /* whatever else it looks like */
    bool has_matched;
};

/* Single ids and names are looked up, since a script may pass thousands. Words count from 1. */
struct gf_selector {
    struct gf_strings texts; /* numbered as the words are */
    GF_ARRAY(struct word) words;
    struct gf_map by_id;
    struct gf_map by_name;
    GF_ARRAY(uint32_t) others;
    size_t entries; /* in the list, when 'is_name' was settled */
};

static bool parse_ids(struct word *word)
{
    GF_AUTO_FREE char *first = gf_format("%.*s", (int)strcspn(word->text, "-"), word->text);
    const char *last = word->text[strlen(first)] ? word->text + strlen(first) + 1 : first;
    struct gf_error err;

    return gf_parse_int(first, 0, INT_MAX, &word->first_id, &err) == 0 &&
           gf_parse_int(last, 0, INT_MAX, &word->last_id, &err) == 0;
}

static enum kind classify(struct word *word)
{
    if (strcmp(word->text, "failed") == 0)
        return FAILED;
    if (gf_starts_with(word->text, TAG_PREFIX) && strchr(word->text, '='))
        return TAG;
    if (parse_ids(word))
        return IDS;
    return gf_is_name_pattern(word->text) ? PATTERN : NAME;
}

static void add_word(struct gf_selector *selector, const char *text)
{
    uint32_t number = gf_strings_add(&selector->texts, text);
    struct word word = {.text = gf_strings_get(&selector->texts, number)};

    if (number < selector->words.count)
        return;
    word.kind = classify(&word);
    GF_PUSH(selector->words, word);
    gf_map_put(&selector->by_name, gf_hash_text(text, 0), number);
    if (word.kind == IDS && word.first_id == word.last_id && !strchr(text, '-') &&
        !gf_map_get(&selector->by_id, word.first_id))
        gf_map_put(&selector->by_id, word.first_id, number);
    else if (word.kind != NAME)
        GF_PUSH(selector->others, number);
}

struct gf_selector *gf_selector_create(const char *text)
{
    struct gf_selector *selector = gf_alloc(1, sizeof *selector);
    GF_AUTO_FREE char *copy = gf_strdup(text);

    GF_PUSH(selector->words, (struct word){0});
    for (char *rest, *word = strtok_r(copy, ",\n", &rest); word;
         word = strtok_r(NULL, ",\n", &rest))
        add_word(selector, word + strspn(word, " "));
    return selector;
}

void gf_selector_destroy(struct gf_selector *selector)
{
    if (!selector)
        return;
    gf_strings_free(&selector->texts);
    gf_map_free(&selector->by_id);
    gf_map_free(&selector->by_name);
    free(selector->words.items);
    free(selector->others.items);
    free(selector);
}

static bool has_tag(const char *tags, const char *tag)
{
    size_t length = strlen(tag);

    for (; tags && *tags; tags = strchr(tags, '\n') + 1)
        if (strncmp(tags, tag, length) == 0 && tags[length] == '\n')
            return true;
    return false;
}

/* A failed task stays so until it succeeds, so that a stopped "--only failed" can be continued. */
static bool has_failed(const struct gf_run_task *status)
{
    return status->has_failed && status->state != GF_TASK_DONE && !status->is_cancelled;
}

static bool means(const struct word *word, const struct gf_work *work, uint32_t index)
{
    const struct gf_task_notes *notes = work->list->tasks.items[index].notes;
    int64_t id = work->ids.items[index];

    switch (word->is_name ? NAME : word->kind) {
    case IDS:
        return id >= word->first_id && id <= word->last_id;
    case PATTERN:
        return notes->name && fnmatch(word->text, notes->name, 0) == 0;
    case TAG:
        return has_tag(notes->tags, word->text + strlen(TAG_PREFIX));
    case FAILED:
        return has_failed(gf_run_task(work->run, id));
    default:
        return false;
    }
}

bool gf_selector_matches(struct gf_selector *selector, const struct gf_work *work, uint32_t index)
{
    const char *name = work->list->tasks.items[index].notes->name;
    struct word *words = selector->words.items;
    uint32_t by_id = gf_map_get(&selector->by_id, work->ids.items[index]);
    uint32_t by_name = name ? gf_map_get(&selector->by_name, gf_hash_text(name, 0)) : 0;
    bool matches = by_id || by_name;

    words[by_id].has_matched = words[by_name].has_matched = true;
    for (size_t i = 0; i < selector->others.count; i++) {
        struct word *word = &words[selector->others.items[i]];

        if (selector->entries != work->list->tasks.count)
            word->is_name = gf_taskfile_find(work->file, word->text) >= 0;
        if (means(word, work, index))
            matches = word->has_matched = true;
    }
    selector->entries = work->list->tasks.count;
    return matches;
}

int gf_selector_check(const struct gf_selector *selector, struct gf_error *err)
{
    static const char *const lacks[] = {[NAME] = "the id or name",
                                        [IDS] = "the id or name",
                                        [PATTERN] = "a name that matches",
                                        [TAG] = "the option"};
    GF_AUTO_BUFFER(text);

    if (selector->words.count == 1)
        return gf_fail(err, "no task is named: give ids, names, patterns, tag.KEY=VALUE or failed");
    for (size_t i = 1; i < selector->words.count; i++) {
        const struct word *word = &selector->words.items[i];

        if (word->has_matched)
            continue;
        gf_buffer_add_text(&text, text.length ? "; no task has " : "no task has ");
        if (word->kind == FAILED)
            gf_buffer_add_text(&text, "failed");
        else
            gf_buffer_printf(&text, "%s '%s'", lacks[word->kind], word->text);
    }
    return text.length ? gf_fail(err, "%s", text.data) : 0;
}

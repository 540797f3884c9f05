#include "choices.h"

#include <stdlib.h>
#include <string.h>

#include "gpufarm/base/error.h"
#include "gpufarm/base/text.h"
#include "gpufarm/tasks/words.h"
#include "problems.h"

static void unknown_option(const char *name, struct gf_error *err)
{
    const char *names[GF_MOST_TASK_OPTIONS], *meant = NULL;
    GF_AUTO_BUFFER(all);
    size_t count = 0;

    GF_EACH_TASK_OPTION (row) {
        if (count)
            gf_buffer_add_text(&all, row[1].option.name ? ", " : " and ");
        gf_buffer_add_text(&all, row->option.name);
        names[count++] = row->option.name;
        if (gf_same_text(row->flag, name) || (row->synonyms && gf_listed(row->synonyms, name)))
            meant = row->option.name;
    }
    if (meant || (meant = gf_likely_meant(name, names, count)))
        gf_fail(err, "unknown option; did you mean %s?", meant);
    else
        gf_fail(err, "unknown option; there are %s", all.data);
}

/* What follows a dot is the user's own, as in tag.KEY. */
static const struct gf_task_option *find_option(const char *name, struct gf_error *err)
{
    size_t length = strcspn(name, ".") + 1;

    GF_EACH_TASK_OPTION (row)
        if (*row->option.name == *name && strncmp(row->option.name, name, length) == 0)
            return row;
    unknown_option(name, err);
    return NULL;
}

int gf_choose(struct gf_choices *choices, const struct gf_task_option *row, const char *value,
              struct gf_error *err)
{
    choices->given |= UINT64_C(1) << (row - gf_task_options_table);
    if (*value || !(row->kind & GF_OPTION_CLEARS))
        return gf_option_set(&row->option, choices, value, err);
    memset((char *)choices + row->option.offset, 0, row->option.size);
    return 0;
}

void gf_choices_apply(struct gf_choices *choices, const struct gf_setting *settings, size_t count,
                      struct gf_problems *problems)
{
    const struct gf_setting *describes_card = NULL;
    struct gf_error err;

    for (const struct gf_setting *setting = settings; setting < settings + count; setting++) {
        const struct gf_task_option *row = find_option(setting->name, &err);

        choices->setting = setting;
        if (!row || gf_choose(choices, row, setting->value, &err) < 0)
            gf_problem(problems, setting->line, "%.100s=%.100s: %s", setting->name, setting->value,
                       err.text);
        else if (row->kind & GF_OPTION_OF_CARD && *setting->value)
            describes_card = setting;
    }
    if (describes_card && !choices->options.gpus)
        gf_problem(problems, describes_card->line, "%s needs a card, but gpus=0 gives none",
                   describes_card->name);
}

uint64_t gf_choices_settle(struct gf_choices *choices, struct gf_task_traits *traits)
{
    const struct gf_choices usual = {.options = GF_TASK_DEFAULTS};
    uint64_t shared = choices->options.gpus_given;

    GF_EACH_TASK_OPTION (row) {
        const struct gf_option *option = &row->option;
        void *member = (char *)choices + option->offset;

        if (row->kind & GF_OPTION_OF_CARD && !choices->options.gpus)
            memset(member, 0, option->size);
        /* Leaving the usual values out keeps the hashes the same when the table grows. */
        if (memcmp(member, (const char *)&usual + option->offset, option->size) == 0)
            continue;

        uint64_t seed = gf_hash_text(option->name, 0);
        uint64_t hash = row->kind & GF_OPTION_TEXT ? gf_hash_text(*(const char **)member, seed)
                                                   : gf_hash(member, option->size, seed);

        if (option->offset - offsetof(struct gf_choices, options) < sizeof choices->options)
            shared += hash;
        if (choices->given >> (row - gf_task_options_table) & 1)
            *(row->kind & GF_OPTION_RESOURCE ? &traits->resources : &traits->options) +=
                (uint32_t)hash;
    }
    return shared;
}

void gf_choices_copy(struct gf_choices *copy, const struct gf_choices *choices)
{
    struct gf_choices storage = *copy;

    *copy = *choices;
    copy->tags = storage.tags;
    gf_buffer_clear(&copy->tags);
    gf_buffer_add_text(&copy->tags, gf_buffer_text(&choices->tags));
    copy->waits = storage.waits;
    copy->waits.count = 0;
    for (size_t i = 0; i < choices->waits.count; i++)
        GF_PUSH(copy->waits, choices->waits.items[i]);
}

void gf_choices_free(struct gf_choices *choices)
{
    gf_buffer_free(&choices->tags);
    free(choices->waits.items);
}

#include "choices.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "gpufarm/base/error.h"
#include "gpufarm/base/text.h"
#include "gpufarm/base/units.h"
#include "gpufarm/tasks/taskfile.h"
#include "problems.h"

#define TAG_PREFIX "tag."
#define MAX_TAGS 500
#define MAX_TAGS_KIB 64

/* Returns 0 if the key was there, otherwise how many tags are. */
static size_t remove_tag(struct gf_buffer *tags, const char *key)
{
    size_t length = strlen(key), count = 0;

    for (size_t at = 0, size; at < tags->length; at += size, count++) {
        char *tag = tags->data + at;

        size = strcspn(tag, "\n") + 1;
        if (strncmp(tag, key, length) == 0 && tag[length] == '=') {
            tags->length -= size;
            memmove(tag, tag + size, tags->length - at + 1);
            return 0;
        }
    }
    return count;
}

static int set_tag(struct gf_buffer *tags, const char *key, const char *value, struct gf_error *err)
{
    if (!*key || strchr(key, '\n'))
        return gf_fail(err, "a tag needs a key on one line, as in tag.seed=1");
    if (remove_tag(tags, key) >= MAX_TAGS ||
        tags->length + strlen(key) + strlen(value) > (size_t)MAX_TAGS_KIB << 10)
        return gf_fail(err, "a task cannot have over %d tags, or %d KiB of them", MAX_TAGS,
                       MAX_TAGS_KIB);
    gf_buffer_add_text(tags, key);
    gf_buffer_add_char(tags, '=');
    for (size_t length; value[length = strcspn(value, "\n")]; value += length + 1) {
        gf_buffer_add(tags, value, length);
        gf_buffer_add_text(tags, "\\n"); /* a newline ends a tag */
    }
    gf_buffer_add_text(tags, value);
    gf_buffer_add_char(tags, '\n');
    return 0;
}

static void forget_waits(struct gf_choices *choices, bool any)
{
    size_t kept = 0;

    for (size_t i = 0; i < choices->waits.count; i++) {
        if (choices->waits.items[i].any != any)
            choices->waits.items[kept++] = choices->waits.items[i];
    }
    choices->waits.count = kept;
}

static void add_waits(struct gf_choices *choices, const struct gf_setting *setting, bool any)
{
    char *names = gf_strdup(setting->value), *rest = names;

    if (!*names)
        forget_waits(choices, any);
    for (const char *name; (name = strsep(&rest, ", "));) {
        if (*name)
            GF_PUSH(choices->waits, (struct gf_wait){.name = gf_graph_number(choices->graph, name),
                                                     .line = setting->line,
                                                     .any = any});
    }
    free(names);
}

static int set_dir(struct gf_choices *choices, const char *value, struct gf_error *err)
{
    const char *home = getenv("HOME");
    bool in_home = home && value[0] == '~' && strchr("/", value[1]);

    if (strlen(value) >= PATH_MAX)
        return gf_fail(err, "a path cannot have %d bytes or more", PATH_MAX);

    char *dir = gf_format("%s%s", in_home ? home : "", value + in_home);

    value = gf_strings_get(choices->texts, gf_strings_add(choices->texts, dir));
    free(dir);
    return gf_task_option_set(&choices->options, "dir", value, err);
}

static int apply(struct gf_choices *choices, const struct gf_setting *setting, struct gf_error *err)
{
    const char *name = setting->name, *value = setting->value;

    if (gf_starts_with(name, TAG_PREFIX))
        return set_tag(&choices->tags, name + strlen(TAG_PREFIX), value, err);
    if (strcmp(name, "name") == 0) {
        if (choices->name)
            return gf_fail(err, "the next command already has a name, from line %u",
                           choices->name->line);
        choices->name = setting;
        return 0;
    }
    if (strcmp(name, "after") == 0 || strcmp(name, "after-any") == 0) {
        add_waits(choices, setting, strcmp(name, "after") != 0);
        return 0;
    }
    if (strcmp(name, "estimate") == 0)
        return gf_parse_duration(value, &choices->estimate_us, err);
    if (strcmp(name, "dir") == 0)
        return set_dir(choices, value, err);
    if (strcmp(name, "gpu-model") == 0)
        value = gf_strings_get(choices->texts, gf_strings_add(choices->texts, value));
    return gf_task_option_set(&choices->options, name, value, err);
}

void gf_choices_apply(struct gf_choices *choices, const struct gf_setting *settings, size_t count,
                      struct gf_problems *problems)
{
    const struct gf_setting *describes_card = NULL;
    struct gf_error err;

    for (const struct gf_setting *setting = settings; setting < settings + count; setting++) {
        if (apply(choices, setting, &err) < 0)
            gf_problem(problems, setting->line, "%.100s=%.100s: %s", setting->name, setting->value,
                       err.text);
        else if (gf_starts_with(setting->name, "gpu-") && *setting->value)
            describes_card = setting;
    }
    if (describes_card && !choices->options.gpus)
        gf_problem(problems, describes_card->line, "%s needs a card, but gpus=0 gives none",
                   describes_card->name);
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

/* json_lists.c - attempts' inputs, packages and outputs as JSON, with each shared set given once.
 */
#include <ctype.h>
#include <inttypes.h>

#include "gpufarm/run/json.h"
#include "views.h"

static void add_key(struct gf_buffer *out, const char *key)
{
    gf_json_text(out, NULL, key); /* escaped as a value is */
    gf_buffer_add_char(out, ':');
}

static void add_version(struct gf_buffer *out, const struct gf_list_line *line)
{
    add_key(out, line->path);
    gf_json_text(out, NULL, line->version);
}

static void add_versions(struct gf_output *out, const struct gf_snapshot *run, uint32_t list)
{
    for (struct gf_entries at = gf_entries_of(run, list);
         gf_next_version(&at) && gf_output_drain(out);)
        add_version(&out->text, &at.line);
}

static struct gf_label show_digest(uint64_t digest)
{
    return gf_label("%016" PRIx64, digest);
}

void gf_json_sets(struct gf_output *out, const struct gf_snapshot *run)
{
    gf_json_open_object(&out->text, "sets");
    for (size_t i = 0; i < run->sets.count; i++) {
        if (run->sets.items[i].uses < 2)
            continue;
        gf_json_open_object(&out->text, show_digest(run->sets.items[i].digest).text);
        add_versions(out, run, run->sets.items[i].lines);
        gf_json_close_object(&out->text);
    }
    gf_json_close_object(&out->text);
}

void gf_json_packages(struct gf_buffer *out, const struct gf_versions *packages)
{
    const struct gf_version *list = packages->list.items;

    gf_json_open_object(out, "packages");
    for (size_t i = 0; i < packages->list.count;) {
        const char *name = list[i].path;

        add_key(out, name);
        gf_json_open_array(out, NULL);
        for (; i < packages->list.count && list[i].path == name; i++)
            gf_json_text(out, NULL, list[i].hash);
        gf_json_close_array(out);
    }
    gf_json_close_object(out);
}

/* The names of its shared sets, and then an object with the rest. */
static void add_parts(struct gf_output *out, const struct gf_snapshot *run, const char *key,
                      uint32_t list)
{
    const char *const lines = gf_strings_get(&run->strings, list);
    struct gf_list_line line;
    bool has_rest = false;

    gf_json_open_array(&out->text, key);
    for (const char *at = lines; gf_list_next(&at, &line);) {
        if (gf_is_shared(run, line.set))
            gf_json_text(&out->text, NULL, show_digest(line.set).text);
        else
            has_rest = true;
    }
    if (has_rest) {
        gf_json_open_object(&out->text, NULL);
        for (const char *at = lines; gf_list_next(&at, &line);) {
            if (line.set && !gf_is_shared(run, line.set))
                add_versions(out, run, gf_set_of(run, line.set));
            else if (!line.set && isalnum((unsigned char)*line.version))
                add_version(&out->text, &line);
        }
        gf_json_close_object(&out->text);
    }
    gf_json_close_array(&out->text);
}

void gf_json_lists(struct gf_output *out, const struct gf_snapshot *run,
                   const struct gf_snapshot_attempt *attempt)
{
    add_parts(out, run, "inputs", attempt->texts[GF_TEXT_INPUTS]);
    add_parts(out, run, "packages", attempt->texts[GF_TEXT_PACKAGES]);
    gf_json_open_array(&out->text, "outputs");
    for (struct gf_entries at = gf_entries_of(run, attempt->texts[GF_TEXT_OUTPUTS]);
         gf_next_entry(&at);)
        gf_json_text(&out->text, NULL, at.line.path);
    gf_json_close_array(&out->text);
}

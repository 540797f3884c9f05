#include "table.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gpufarm/base/alloc.h"
#include "gpufarm/base/buffer.h"
#include "gpufarm/base/text.h"

#define COLUMNS (1 + GF_CHECKS)

struct table {
    GF_ARRAY(char *) cells; /* row after row */
    struct gf_buffer remarks;
    size_t failures;
};

/* A line for each kind of hardware. 'out' ends in a newline. */
static void add_hardware(const struct gf_evidence *cards, size_t count, struct gf_buffer *out)
{
    for (const struct gf_evidence *card = cards; card < cards + count; card++) {
        const struct gf_device *device = &card->host->cards[card->slot].device;
        GF_AUTO_FREE char *line =
            gf_format("\n%s, driver %s, %s, on %s\n", device->model, device->driver_version,
                      device->runtime_version, card->host->cpu_model);

        if (!strstr(out->data, line))
            gf_buffer_add_text(out, line + 1);
    }
}

static void add_host(struct table *table, const struct gf_layout *host)
{
    const char *text = host->card_count ? host->warning : host->why_none;
    bool failed = !host->card_count || host->lacks_cards;

    table->failures += failed;
    if (*text || failed)
        gf_buffer_printf(&table->remarks, "%s %s: %s%s\n", failed ? "FAIL" : "note", host->host,
                         failed ? "not every card is reachable: " : "", text);
}

static void add_card(struct table *table, const struct gf_evidence *card,
                     const struct gf_finding *findings)
{
    const struct gf_device *device = &card->host->cards[card->slot].device;

    GF_PUSH(table->cells, gf_format("%s:%d", card->host->host, card->slot));
    for (int check = 0; check < GF_CHECKS; check++) {
        const struct gf_finding *finding = &findings[check];
        bool failed = finding->grade == GF_FAILED;

        GF_PUSH(table->cells, gf_strdup(failed ? "FAIL" : *finding->value ? finding->value : "-"));
        table->failures += failed;
        if (finding->grade != GF_PASSED)
            gf_buffer_printf(&table->remarks, "%s %s:%d %s (%s, %s): %s\n",
                             failed ? "FAIL" : "note", card->host->host, card->slot,
                             gf_check_names[check], device->pci, device->uuid,
                             finding->explanation);
    }
}

/* Frees the cells. */
static void add_cells(struct table *table, struct gf_buffer *out)
{
    int widths[COLUMNS] = {0};

    for (size_t i = 0; i < table->cells.count; i++)
        widths[i % COLUMNS] = GF_MAX(widths[i % COLUMNS], (int)strlen(table->cells.items[i]));
    for (size_t i = 0; i < table->cells.count; i++) {
        if (i % COLUMNS < COLUMNS - 1)
            gf_buffer_printf(out, "%-*s  ", widths[i % COLUMNS], table->cells.items[i]);
        else
            gf_buffer_printf(out, "%s\n", table->cells.items[i]);
        free(table->cells.items[i]);
    }
    free(table->cells.items);
}

size_t gf_print_table(const struct gf_layout *const *hosts, size_t host_count,
                      const struct gf_evidence *cards, size_t card_count)
{
    GF_AUTO_BUFFER(out);
    GF_AUTO_BUFFER(shown);
    struct gf_finding findings[GF_CHECKS];
    struct table table = {0};

    GF_PUSH(table.cells, gf_strdup("CARD"));
    for (int check = 0; check < GF_CHECKS; check++)
        GF_PUSH(table.cells, gf_strdup(gf_check_names[check]));
    for (size_t i = 0; i < host_count; i++)
        add_host(&table, hosts[i]);
    for (size_t i = 0; i < card_count; i++) {
        gf_check_card(&cards[i], cards, card_count, findings);
        add_card(&table, &cards[i], findings);
    }
    gf_buffer_printf(&out, "gpufarm %s self-test: %zu card%s on %zu host%s\n", PACKAGE_VERSION,
                     card_count, gf_plural(card_count), host_count, gf_plural(host_count));
    add_hardware(cards, card_count, &out);
    gf_buffer_add_char(&out, '\n');
    add_cells(&table, &out);
    gf_buffer_printf(&out, "\n%s", gf_buffer_text(&table.remarks));
    gf_buffer_printf(&out, table.failures ? "%zu check%s failed\n" : "every check passed\n",
                     table.failures, gf_plural(table.failures));
    gf_add_printable(&shown, out.data, out.length);
    fputs(shown.data, stdout);
    fflush(stdout);
    gf_buffer_free(&table.remarks);
    return table.failures;
}

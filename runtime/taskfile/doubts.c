/* Finds what a line that was written for a whole node may get wrong as a task. Above all, that is
 * an argument which chooses cards by number or by count, since a task's own are numbered from 0.
 * The text is searched as it stands, which takes in the script of a bash -c. */
#include <ctype.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "advice.h"
#include "gpufarm/base/set.h"
#include "gpufarm/base/text.h"
#include "gpufarm/tasks/taskfile.h"
#include "rewrite.h"

/* Stands for the number of a task or slot, which is no card's. */
#define OWN_NUMBER (GF_SET_SIZE - 1)
#define MAX_NAME_BYTES 48
#define MAX_SHOWN_WIDTH 400
#define SEPARATORS " \t'\"=[]();&|"

/* Names of options, without their leading dashes and with _ for any other. Hydra's have a group in
 * front, as in trainer.devices=2. A list such as 2,3 is of numbers, whatever the option. */
static const char numbering[] =
    "?(*.)@(gpu|device|cuda_device|@(gpu|device|cuda)?(_)@(id|ids|idx|index))";
static const char counting[] =
    "?(*.)@(gpus|devices|nproc_per_node|num_processes|@(n|num)?(_)@(gpu|gpus|devices)|"
    "gpus_per_node|tensor_parallel_size)";

struct number {
    size_t start, end;
    int value;
};

struct search {
    const char *line;
    int cards; /* the task's */
    GF_ARRAY(struct number) numbers;
    struct gf_set named;
    long wanted;             /* the highest count */
    const char *first, *end; /* the first argument that asks for too much */
};

static void suspect(struct search *search, const char *first, const char *end)
{
    if (!search->first) {
        search->first = first;
        search->end = end;
    }
}

/* The end of an expansion such as $GPUFARM_SLOT or $((GPUFARM_TASK_ID % 4)), or NULL. */
static const char *skip_own_number(const char *at)
{
    size_t length = at[1] == '(' ? strcspn(at, ")") : 1 + (at[1] == '{');

    length += at[1] == '(' ? strspn(at + length, ")") : gf_name_length(at + length);
    length += at[1] == '{' && at[length] == '}';
    if (memmem(at, length, "GPUFARM_SLOT", strlen("GPUFARM_SLOT")) ||
        memmem(at, length, "GPUFARM_TASK_ID", strlen("GPUFARM_TASK_ID")))
        return at + length;
    return NULL;
}

/* The end of the number that 'at' starts, or NULL. */
static const char *read_number(const char *at, long *value)
{
    char *end;

    *value = OWN_NUMBER;
    if (!isdigit((unsigned char)*at))
        return *at == '$' ? skip_own_number(at) : NULL;
    *value = strtol(at, &end, 10);
    return *value < OWN_NUMBER && strchr(SEPARATORS ",", *end) ? end : NULL;
}

static void read_numbers(struct search *search, const char *argument, const char *at)
{
    long value;

    for (const char *end; (end = read_number(at, &value)); at = end + 1) {
        GF_PUSH(search->numbers, (struct number){at - search->line, end - search->line, value});
        gf_set_add(&search->named, value);
        if (value >= search->cards)
            suspect(search, argument, end + strspn(end, "0123456789,]"));
        if (*end != ',')
            break;
    }
}

static void read_option(struct search *search, const char *argument, size_t length)
{
    size_t dashes = strspn(argument, "-+");
    const char *value = argument + length + strspn(argument + length, " \t='\"");
    char name[MAX_NAME_BYTES] = "";
    long count;
    const char *end = read_number(value + (*value == '['), &count);

    if (!end || length >= sizeof name || (!dashes && argument[length] != '='))
        return;
    for (size_t i = dashes; i < length; i++)
        name[i - dashes] = argument[i] == '-' ? '_' : argument[i];

    bool counts = fnmatch(counting, name, FNM_EXTMATCH | FNM_CASEFOLD) == 0;

    if (counts && *value != '[' && *end != ',' && count != OWN_NUMBER) {
        search->wanted = GF_MAX(search->wanted, count);
        if (count > search->cards)
            suspect(search, argument, end);
    } else if (counts || fnmatch(numbering, name, FNM_EXTMATCH | FNM_CASEFOLD) == 0) {
        read_numbers(search, argument, value + (*value == '['));
    }
}

static void search_line(struct search *search)
{
    for (const char *at = search->line; *at;) {
        size_t length = 0;

        while (isalnum((unsigned char)at[length]) || (at[length] && strchr("_-.+", at[length])))
            length++;
        if (gf_starts_with(at, "cuda:") || gf_starts_with(at, "CUDA:"))
            read_numbers(search, at, at + length + 1);
        else if (length && search->cards) /* with no card, a count is of processes on CPUs */
            read_option(search, at, length);
        at += strcspn(at, SEPARATORS ",");
        at += *at != '\0';
    }
}

/* The lowest number that the line names becomes 0, the next 1, and so on. */
static void add_renumbered(const struct search *search, struct gf_buffer *out)
{
    GF_AUTO_REWRITE struct gf_rewrite rewrite = {.text = search->line,
                                                 .length = strlen(search->line)};

    for (size_t i = 0; i < search->numbers.count; i++) {
        const struct number *number = &search->numbers.items[i];
        int lower = 0;

        GF_EACH (card, &search->named)
            lower += card < number->value;
        gf_rewrite_replace(&rewrite, number->start, number->end, "");
        gf_buffer_add_int(&rewrite.draft, lower);
    }
    gf_rewrite_commit(&rewrite);
    gf_add_excerpt(out, rewrite.text, MAX_SHOWN_WIDTH);
}

static void explain(const struct search *search, struct gf_buffer *out)
{
    long needed = GF_MAX(search->wanted, gf_set_count(&search->named));

    gf_buffer_printf(out, "'%.*s' seems to ask for a card that the task will not see: it has ",
                     (int)GF_MIN(search->end - search->first, MAX_NAME_BYTES), search->first);
    if (search->cards)
        gf_buffer_printf(out, "%d, numbered from 0; ", search->cards);
    else
        gf_buffer_add_text(out, "none; ");
    if (needed > search->cards)
        gf_buffer_printf(out, "under '#GPUFARM task gpus=%ld' ", needed);
    gf_buffer_add_text(out, "write: ");
    add_renumbered(search, out);
}

static bool doubt_port(const char *line, struct gf_buffer *out)
{
    const char *launcher = strstr(line, "deepspeed ");

    if (!launcher || (launcher > line && !strchr(SEPARATORS "/", launcher[-1])) ||
        strstr(line, "--master_port"))
        return false;

    int length = (int)(launcher - line + strlen("deepspeed"));
    GF_AUTO_FREE char *corrected =
        gf_format("%.*s --master_port $MASTER_PORT%s", length, line, line + length);

    gf_buffer_add_text(out, "deepspeed would take port 29500, like any other on its node; write: ");
    gf_add_excerpt(out, corrected, MAX_SHOWN_WIDTH);
    return true;
}

bool gf_task_doubt(const struct gf_task *task, struct gf_buffer *out)
{
    struct search search = {.line = task->command, .cards = task->options->gpus};

    search_line(&search);
    if (search.first)
        explain(&search, out);
    free(search.numbers.items);
    return search.first || doubt_port(task->command, out);
}

void gf_correct_devices(struct gf_rewrite *rewrite)
{
    struct search search = {.line = rewrite->text, .cards = 1};

    search_line(&search);
    for (size_t i = 0; i < search.numbers.count; i++) {
        const struct number *number = &search.numbers.items[i];

        if (number->value == OWN_NUMBER && number->end <= rewrite->length)
            gf_rewrite_replace(rewrite, number->start, number->end, "0");
    }
    gf_rewrite_commit(rewrite);
    free(search.numbers.items);
}

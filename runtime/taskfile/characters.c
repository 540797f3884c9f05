/* Finds what web pages, word processors and terminals leave in a copied command. Bash takes all of
 * it for letters. Between quotes it is data, and is left alone. */
#include <ctype.h>
#include <string.h>

#include "advice.h"
#include "gpufarm/base/text.h"
#include "rewrite.h"

#define ESCAPE '\033'
#define LATIN1_NO_BREAK_SPACE '\xa0'

/* Where a character is surely a mistake. A file's name may well hold a dash or an apostrophe. */
enum position { ANYWHERE, WORD_START, VALUE_START };

struct lookalike {
    const char *first, *last; /* a range, in UTF-8 */
    enum position position;
    const char *meant;
    const char *name;
};

static const struct lookalike lookalikes[] = {
    {"\u00a0", "\u00a0", ANYWHERE, " ", "a no-break space"},
    {"\u202f", "\u202f", ANYWHERE, " ", "a no-break space"},
    {"\u2000", "\u200a", ANYWHERE, " ", "a typographic space"},
    {"\u205f", "\u205f", ANYWHERE, " ", "a typographic space"},
    {"\u3000", "\u3000", ANYWHERE, " ", "a full-width space"},
    {"\u2028", "\u2029", ANYWHERE, " ", "a Unicode line separator"},
    {"\u200b", "\u200b", ANYWHERE, "", "a zero-width space"},
    {"\u2060", "\u2060", ANYWHERE, "", "a zero-width space"},
    {"\ufeff", "\ufeff", ANYWHERE, "", "a zero-width space"},
    {"\u00ad", "\u00ad", ANYWHERE, "", "a soft hyphen"},
    {"\u200e", "\u200f", ANYWHERE, "", "a mark of writing direction"},
    {"\xe2\x80\xaa", "\xe2\x80\xae", ANYWHERE, "", "a mark of writing direction"},
    {"\u2010", "\u2015", WORD_START, "-", "a typographic dash"},
    {"\u2212", "\u2212", VALUE_START, "-", "a typographic minus"},
    {"\u2018", "\u201b", VALUE_START, "'", "a typographic quote"},
    {"\u201c", "\u201f", VALUE_START, "\"", "a typographic quote"},
    {"\x0b", "\x0d", ANYWHERE, " ", "a control character"},
    {"\x01", "\x08", ANYWHERE, "", "a control character"},
    {"\x0e", "\x1f", ANYWHERE, "", "a control character"},
    {"\x7f", "\x7f", ANYWHERE, "", "a control character"},
};

static const struct lookalike colour_code = {.meant = "", .name = "a terminal's colour code"};

static bool is_ordinary(char byte)
{
    return (byte >= ' ' && byte <= '~') || byte == '\t' || byte == '\n';
}

/* Also measures the character, whether or not it is a lookalike. */
static const struct lookalike *identify(const struct gf_rewrite *rewrite, size_t offset,
                                        size_t *length)
{
    const char *at = rewrite->text + offset;

    /* A sequence such as ESC [ 1;32 m, or the ESC ( B with which tput resets. */
    if (at[0] == ESCAPE && (at[1] == '[' || at[1] == '(')) {
        *length = 2 + strspn(at + 2, "0123456789;:?");
        *length += at[*length] != '\0';
        return &colour_code;
    }
    *length = gf_utf8_length(at, rewrite->length - offset);
    if (!*length) {
        *length = 1;
        return *at == LATIN1_NO_BREAK_SPACE && (!offset || is_ordinary(at[-1])) ? lookalikes : NULL;
    }
    for (const struct lookalike *row = lookalikes; row < lookalikes + GF_COUNT(lookalikes); row++) {
        if (strncmp(at, row->first, *length) >= 0 && strncmp(at, row->last, *length) <= 0)
            return row;
    }
    return NULL;
}

/* Word processors turn the two hyphens of a long option into one dash. */
static const char *meant_by(const struct lookalike *lookalike, const char *next)
{
    bool long_option = lookalike->position == WORD_START && isalpha((unsigned char)next[0]) &&
                       isalpha((unsigned char)next[1]);

    return long_option ? "--" : lookalike->meant;
}

struct scan {
    char quote;          /* that is open */
    bool escapes;        /* a backslash is special here */
    char before;         /* the previous byte, as corrected */
    const char *closing; /* what the next typographic quote of its kind stands for, or NULL */
};

/* Returns how many bytes it took. */
static size_t follow_quoting(struct scan *scan, const char *at)
{
    if (*at == '\\' && (!scan->quote || scan->escapes) && is_ordinary(at[1]))
        return 2;
    if (*at == scan->quote) {
        scan->quote = '\0';
    } else if (!scan->quote && (*at == '\'' || *at == '"')) {
        scan->quote = *at;
        scan->escapes = *at == '"' || scan->before == '$';
    }
    return 1;
}

static bool is_mistake(struct scan *scan, const struct lookalike *lookalike)
{
    if (gf_same_text(scan->closing, lookalike->meant)) {
        scan->closing = NULL;
        return true;
    }
    if (scan->quote || scan->closing)
        return false;
    if (lookalike->position != ANYWHERE && !isblank((unsigned char)scan->before) &&
        !(lookalike->position == VALUE_START && scan->before == '='))
        return false;
    if (gf_listed("' \"", lookalike->meant))
        scan->closing = lookalike->meant;
    return true;
}

static bool is_printable_ascii(const struct gf_rewrite *rewrite)
{
    const char *at = rewrite->text;

    while (*at >= ' ' && *at <= '~')
        at++;
    return at >= rewrite->text + rewrite->length;
}

bool gf_correct_characters(struct gf_rewrite *rewrite, struct gf_advice *advice)
{
    struct scan scan = {.before = ' '};

    if (is_printable_ascii(rewrite))
        return false;
    for (size_t offset = 0, length; offset < rewrite->length; offset += length) {
        const char *at = rewrite->text + offset;
        const struct lookalike *lookalike = NULL;

        if (*at == '#' && offset && at[-1] == ' ' && !scan.quote && !rewrite->editing)
            break;
        if (is_ordinary(*at))
            length = follow_quoting(&scan, at);
        else
            lookalike = identify(rewrite, offset, &length);
        /* A line that was copied with its colours has them in its quotes too. */
        if (lookalike &&
            (is_mistake(&scan, lookalike) || (lookalike == &colour_code && rewrite->editing))) {
            gf_advice_blame(advice, "%s outside quotes would be read as a letter", lookalike->name);
            gf_rewrite_replace(rewrite, offset, offset + length, meant_by(lookalike, at + length));
            scan.before = *lookalike->meant ? *lookalike->meant : scan.before;
        } else {
            scan.before = *at;
        }
    }
    return gf_rewrite_commit(rewrite);
}

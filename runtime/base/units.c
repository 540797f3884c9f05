#include "gpufarm/base/units.h"

#include <ctype.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "gpufarm/base/alloc.h"
#include "gpufarm/base/clock.h"
#include "gpufarm/base/error.h"

#define MAX_SECONDS (3650.0 * 86400)
#define MAX_BYTES 0x1p60

/* Plain decimals only: strtod alone would also take signs, exponents, hex and "inf". */
static bool take_number(const char **text, double *value)
{
    size_t length = strspn(*text, "0123456789.");
    char *end;

    *value = strtod(*text, &end);
    if (!length || end != *text + length)
        return false;
    *text = end;
    return true;
}

/* [DAYS-]H:MM:SS */
static bool read_clock_time(const char *text, double *seconds)
{
    double days = 0, hours, minutes;

    if (strchr(text, '-') && !(take_number(&text, &days) && *text++ == '-'))
        return false;
    if (!(take_number(&text, &hours) && *text++ == ':' && take_number(&text, &minutes) &&
          *text++ == ':' && take_number(&text, seconds) && !*text))
        return false;
    *seconds += ((days * 24 + hours) * 60 + minutes) * 60;
    return true;
}

/* 1h30m: each unit at most once, largest first. */
static bool read_unit_time(const char *text, double *seconds)
{
    static const struct {
        const char *name;
        double seconds;
    } units[] = {{"d", 86400}, {"h", 3600}, {"m", 60}, {"s", 1}, {"ms", 0.001}};
    size_t unit = 0;

    *seconds = 0;
    do {
        double value;

        if (!take_number(&text, &value))
            return false;

        size_t length = strcspn(text, "0123456789.");

        while (unit < GF_COUNT(units) && (strlen(units[unit].name) != length ||
                                          strncasecmp(text, units[unit].name, length) != 0))
            unit++;
        if (unit == GF_COUNT(units))
            return false;
        *seconds += value * units[unit++].seconds;
        text += length;
    } while (*text);
    return true;
}

int gf_parse_duration(const char *text, int64_t *duration_us, struct gf_error *err)
{
    const char *rest = text;
    double seconds = 0, first, second;

    if (strcmp(text, "0") == 0 || read_unit_time(text, &seconds) ||
        read_clock_time(text, &seconds)) {
        if (seconds > MAX_SECONDS)
            return gf_fail(err, "'%s' is more than ten years", text);
        *duration_us = (int64_t)(seconds * GF_SECOND + 0.5);
        return 0;
    }
    if (take_number(&rest, &first)) {
        if (!*rest)
            return gf_fail(err, "'%s' is ambiguous: write %ss for seconds or %sm for minutes", text,
                           text, text);
        if (*rest++ == ':' && take_number(&rest, &second) && !*rest)
            return gf_fail(err, "'%s' is ambiguous: write %gm%gs or %gh%gm", text, first, second,
                           first, second);
    }
    return gf_fail(err, "'%s' is not a time: write it like 0.5s, 15m, 1h30m, 1:30:00 or 1-12:00:00",
                   text);
}

/* G, GB and GiB all mean 2^30, as they do to batch systems and on a card's label. */
int gf_parse_size(const char *text, int64_t *bytes, struct gf_error *err)
{
    static const char prefixes[] = "KMGT";
    const char *rest = text;
    double value;

    if (take_number(&rest, &value) && *rest) {
        const char *prefix = strchr(prefixes, toupper((unsigned char)*rest++));

        if (prefix && (!*rest || strcasecmp(rest, "B") == 0 || strcasecmp(rest, "iB") == 0)) {
            value *= (double)(INT64_C(1024) << 10 * (prefix - prefixes));
            if (value > MAX_BYTES)
                return gf_fail(err, "'%s' is too large", text);
            *bytes = (int64_t)value;
            return 0;
        }
    }
    return gf_fail(err, "'%s' is not a size: write it like 500M, 10G, 10GB or 10GiB", text);
}

int gf_parse_int(const char *text, int min, int max, int *value, struct gf_error *err)
{
    char *end;
    long long number = strtoll(text, &end, 10);

    if (end == text || *end || number < min || number > max)
        return gf_fail(err, "'%s' is not a whole number from %d to %d", text, min, max);
    *value = (int)number;
    return 0;
}

struct gf_label gf_show_duration(int64_t duration_us)
{
    struct gf_label label;
    double exact = (double)duration_us / GF_SECOND;
    long long seconds = (duration_us + GF_SECOND / 2) / GF_SECOND;

    if (exact < 0.9995)
        snprintf(label.text, sizeof label.text, "%.*fms", exact < 0.00995, exact * 1000);
    else if (seconds < 60)
        snprintf(label.text, sizeof label.text, "%.*fs", exact < 9.995 ? 2 : 1, exact);
    else if (seconds < 3600)
        snprintf(label.text, sizeof label.text, "%lldm%02llds", seconds / 60, seconds % 60);
    else
        snprintf(label.text, sizeof label.text, "%lldh%02lldm", seconds / 3600, seconds / 60 % 60);
    return label;
}

struct gf_label gf_show_size(int64_t bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB"};
    struct gf_label label;
    double value = (double)bytes;
    size_t unit = 0;

    for (; value >= 1024 && unit + 1 < GF_COUNT(units); unit++)
        value /= 1024;
    snprintf(label.text, sizeof label.text, "%.*f%s", unit && value < 100, value, units[unit]);
    return label;
}

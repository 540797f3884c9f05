#include "gpufarm/tasks/lists.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "gpufarm/base/buffer.h"
#include "gpufarm/base/map.h"

#define SET "set"

/* About what a set's own record and its mention cost. */
#define MAX_UNSHARED_BYTES 128

static bool copy_part(char *to, size_t room, const char *start, const char *end)
{
    if (end <= start || (size_t)(end - start) >= room)
        return false;
    *(char *)mempcpy(to, start, end - start) = '\0';
    return true;
}

bool gf_list_next(const char **list, struct gf_list_line *line)
{
    while (*list && **list) {
        const char *start = *list, *end = strchrnul(start, '\n');
        const char *space = memchr(start, ' ', end - start);

        *list = end + (*end == '\n');
        if (space && copy_part(line->version, sizeof line->version, start, space) &&
            copy_part(line->path, sizeof line->path, space + 1, end)) {
            line->set = strcmp(line->version, SET) == 0 ? strtoull(line->path, NULL, 16) : 0;
            return true;
        }
    }
    return false;
}

void gf_list_add(struct gf_buffer *list, const char *version, const char *path)
{
    if (strchr(path, '\n'))
        return;
    gf_buffer_add_text(list, version);
    gf_buffer_add_char(list, ' ');
    gf_buffer_add_text(list, path);
    gf_buffer_add_char(list, '\n');
}

uint64_t gf_list_share(struct gf_buffer *list, const struct gf_buffer *lines)
{
    if (lines->length <= MAX_UNSHARED_BYTES) {
        gf_buffer_add(list, lines->data, lines->length);
        return 0;
    }

    uint64_t digest = gf_hash(lines->data, lines->length, 0);

    gf_buffer_printf(list, SET " %016" PRIx64 "\n", digest);
    return digest;
}

#include "gpufarm/transport/message.h"

#include <stdint.h>
#include <string.h>

#include "gpufarm/base/buffer.h"

/* The body and the texts follow. Frames are padded, so that bodies can be read in place. */
struct header {
    uint32_t size;
    uint32_t body_size;
    uint32_t type;
    uint32_t texts; /* a bit for each that is present */
};

#define ALIGNMENT 8

void gf_message_put(struct gf_buffer *stream, const struct gf_message *message)
{
    struct header header = {.body_size = message->body_size, .type = message->type};
    size_t start = stream->length;

    gf_buffer_add(stream, &header, sizeof header);
    gf_buffer_add(stream, message->body, message->body_size);
    for (int i = 0; i < GF_MESSAGE_TEXTS; i++) {
        if (message->texts[i]) {
            gf_buffer_add(stream, message->texts[i], strlen(message->texts[i]) + 1);
            header.texts |= 1U << i;
        }
    }
    gf_buffer_add(stream, (char[ALIGNMENT]){0}, (start - stream->length) % ALIGNMENT);
    header.size = stream->length - start;
    memcpy(stream->data + start, &header, sizeof header);
}

void gf_message_write(FILE *peer, const struct gf_message *message)
{
    GF_AUTO_BUFFER(frame);

    gf_message_put(&frame, message);
    fwrite(frame.data, 1, frame.length, peer);
    fflush(peer);
}

bool gf_message_next(const struct gf_buffer *stream, size_t *offset, struct gf_message *message)
{
    struct header header;

    if (stream->length - *offset < sizeof header)
        return false;
    memcpy(&header, stream->data + *offset, sizeof header);
    if (stream->length - *offset < header.size)
        return false;

    const char *at = stream->data + *offset + sizeof header;

    *message =
        (struct gf_message){.type = (int)header.type, .body = at, .body_size = header.body_size};
    at += header.body_size;
    for (int i = 0; header.texts >> i; i++) {
        if (header.texts >> i & 1) {
            message->texts[i] = at;
            at += strlen(at) + 1;
        }
    }
    *offset += header.size;
    return true;
}

struct gf_message *gf_message_copy(const struct gf_message *message)
{
    struct gf_buffer block = {0};

    gf_buffer_add(&block, message, sizeof *message);
    gf_message_put(&block, message);
    gf_message_next(&block, &(size_t){sizeof *message}, (struct gf_message *)block.data);
    return (struct gf_message *)block.data;
}

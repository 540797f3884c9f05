/* message.h - frames for the byte streams between master, agents and workers.
 * Both ends run the same program on the same architecture, so bodies are plain structs. */
#ifndef GPUFARM_MESSAGE_H
#define GPUFARM_MESSAGE_H

#include <stdbool.h>
#include <stdio.h>

struct gf_buffer;

#define GF_MESSAGE_TEXTS 12

/* Borrows everything. Any text may be NULL. */
struct gf_message {
    int type;
    const void *body;
    size_t body_size;
    const char *texts[GF_MESSAGE_TEXTS];
};

#define GF_MESSAGE(type, body, ...)                                                                \
    (&(struct gf_message){(type), (body), sizeof *(body), {__VA_ARGS__}})
#define GF_SIGNAL(message_type) (&(struct gf_message){.type = (message_type)})

void gf_message_put(struct gf_buffer *stream, const struct gf_message *message);

/* Blocks, and is safe in any thread. What a closed peer cannot take is dropped. */
void gf_message_write(FILE *peer, const struct gf_message *message);

/* Reads the message at '*offset' and moves past it, or returns false if it is not yet whole. */
bool gf_message_next(const struct gf_buffer *stream, size_t *offset, struct gf_message *message);

/* One block, with its own body and texts, for the caller to free. */
struct gf_message *gf_message_copy(const struct gf_message *message);

#endif

/* cards.h - the made-up cards behind the stand-in libraries.
 * They are folders of small files, which tests/e2e/standins.py writes and describes. The files are
 * read at every call, so a test can change a card while a farm runs. */
#ifndef STANDIN_CARDS_H
#define STANDIN_CARDS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define MAX_CARDS 32
#define MAX_USERS 64

/* CUDA and HIP share these numbers. */
#define SUCCESS 0
#define OUT_OF_MEMORY 2
#define NOT_INITIALISED 3
#define STUB_LIBRARY 34
#define DEVICE_TAKEN 46
#define NO_DEVICE 100
#define INVALID_DEVICE 101
#define ECC_ERROR 214
#define NO_JIT_COMPILER 221
#define UNKNOWN_ERROR 999

struct text {
    char value[512];
};

/* Cards are numbered in PCI order. Absent files read as "" or as 'fallback'. */
struct text card_text(int card, const char *name);
long long card_number(int card, const char *name, long long fallback);
bool card_is(int card, const char *name, const char *value);

void card_write(int card, const char *name, const char *text);

/* Makes the descriptor readable whenever one of the card's files has been written. */
void card_watch(int card, int inotify_fd);

/* Removes a file after reading it. */
long long card_take_number(int card, const char *name);

/* Lists those of a vendor that no device control group hides. Returns how many there are. */
int reachable_cards(const char *vendor, int *cards);

#define COMPUTE_PROHIBITED 2
#define COMPUTE_EXCLUSIVE 3

/* The live processes that have opened a card. */
struct user {
    int pid;
    long long bytes;
    long long busy_percent;
};

int card_users(int card, struct user *users);
long long card_used_bytes(int card);

/* What follows is one process's runtime. Each call returns one of the errors above. */

/* Applies the vendor's visibility variables, once. */
int runtime_start(const char *vendor);

/* Both fail unless runtime_start has succeeded. */
int runtime_count(int *count);
int runtime_text(int ordinal, const char *name, char *text, int size);

/* Returns -1 for an unknown ordinal. */
int runtime_card(int ordinal);

int runtime_open(int ordinal);
int runtime_allocate(void **memory, size_t size);
int runtime_copy(void *to, const void *from, size_t size);
int runtime_free_memory(size_t *free, size_t *total);

/* Keeps the current card busy from now on. Word N gets 'first' + N * 'step'. */
int runtime_fill(void *memory, uint32_t first, uint32_t step);

/* The current card. */
int runtime_current(void);

const char *runtime_error_text(int error);

#endif

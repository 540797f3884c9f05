/* journal.h - appends records to a session's segment without ever waiting for the disk. */
#ifndef GPUFARM_JOURNAL_H
#define GPUFARM_JOURNAL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct gf_error;
struct gf_journal;
struct gf_record;

/* Creates the segment of session 'number' exclusively. 'wake_fd' is an eventfd, signalled when a
 * flush is complete and when writing starts to fail. */
struct gf_journal *gf_journal_create(const char *run_dir, uint32_t number, int wake_fd,
                                     struct gf_error *err);

/* Queues a record. It reaches the kernel within a few milliseconds, and the disk within about a
 * second. One thread calls this. */
void gf_journal_append(struct gf_journal *journal, const struct gf_record *record);

/* Has what is queued written at once, without waiting for that. Returns a ticket; tickets rise. */
uint64_t gf_journal_flush(struct gf_journal *journal);

/* Every flush whose ticket is at most this has reached the kernel. */
uint64_t gf_journal_written(struct gf_journal *journal);

size_t gf_journal_queued_bytes(struct gf_journal *journal);

/* Returns -1 with 'err' filled once a write or sync has failed. Queued records are kept and tried
 * again, so freeing space saves them. Cheap enough to call for every task. */
int gf_journal_check(struct gf_journal *journal, struct gf_error *err);

/* Whether the failure is that the file has been removed, renamed or replaced, which is final. */
bool gf_journal_is_gone(struct gf_journal *journal);

/* Writes, syncs and frees. Returns -1 with 'err' filled if records were lost. Accepts NULL. */
int gf_journal_close(struct gf_journal *journal, struct gf_error *err);

#endif

#include "notes.h"

#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "gpufarm/base/alloc.h"

/* What has been claimed is kept in tables that grow eightfold. A key goes to the first that has
 * room near its place, so few keys touch few pages, and nothing ever has to move. */
#define FIRST_SLOTS (1 << 7)
#define LAST_SLOTS (1 << 22)
#define PROBES 8

#define LEAST_BYTES (48 << 20)
#define ROOM (mapped_bytes - sizeof(struct gf_notes))
#define ROOM_FOR_READS (ROOM / 8 * 7)
#define ALIGNMENT _Alignof(struct gf_note)
#define SAMPLE_BYTES 65536
#define MAX_NOTE_BYTES (3 * PATH_MAX)

struct gf_notes {
    _Atomic uint64_t used;
    _Atomic uint64_t claims[LAST_SLOTS / 7 * 8 + PROBES];
    char records[];
};

/* Under "ulimit -v", a process maps only the first part. */
static _Atomic size_t mapped_bytes;

struct gf_notes *gf_notes_map(int fd)
{
    struct rlimit limit;

    if (!mapped_bytes && getrlimit(RLIMIT_AS, &limit) == 0)
        mapped_bytes = GF_MAX(GF_MIN(limit.rlim_cur / 32, GF_NOTES_BYTES), LEAST_BYTES);

    void *notes = mmap(NULL, mapped_bytes, PROT_READ | PROT_WRITE,
                       fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE : MAP_SHARED, fd, 0);

    if (notes == MAP_FAILED)
        return NULL;
    madvise(notes, mapped_bytes, MADV_DONTDUMP);
    return notes;
}

void gf_notes_unmap(struct gf_notes *notes)
{
    munmap(notes, mapped_bytes);
}

/* FNV-1a, since the library that shares this file must need no other. */
static uint64_t hash(const char *bytes, size_t size, uint64_t seed)
{
    const uint64_t prime = 0x100000001b3;
    uint64_t sum = (0xcbf29ce484222325 ^ seed) * prime;

    while (size--)
        sum = (sum ^ (unsigned char)*bytes++) * prime;
    return sum ^ sum >> 32;
}

struct gf_facts gf_facts_of(const struct stat *file)
{
    return (struct gf_facts){
        .size = file->st_size,
        .mtime_ns = (int64_t)((uint64_t)file->st_mtim.tv_sec * 1000000000 + file->st_mtim.tv_nsec),
        .inode = file->st_ino ^ (uint64_t)file->st_dev << 40};
}

int gf_open_unnoted(int dir_fd, const char *path)
{
    return (int)syscall(SYS_openat, dir_fd, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
}

uint64_t gf_sample_file(const char *path, int64_t size)
{
    int fd = gf_open_unnoted(AT_FDCWD, path);
    uint64_t sum = size;
    char block[4096];
    ssize_t got;

    if (fd < 0)
        return 0;
    for (int64_t at = 0; at < size && (got = pread(fd, block, sizeof block, at)) > 0;) {
        sum = hash(block, got, sum);
        at += got;
        at = at < SAMPLE_BYTES ? at : GF_MAX(at, size - SAMPLE_BYTES);
    }
    close(fd);
    return sum;
}

bool gf_notes_claim(struct gf_notes *notes, enum gf_note_kind kind, const char *path)
{
    uint64_t key = hash(path, strlen(path), kind);
    _Atomic uint64_t *table = notes->claims;

    for (size_t slots = FIRST_SLOTS; slots <= LAST_SLOTS; table += slots, slots *= 8) {
        for (size_t probe = 0; probe < PROBES; probe++) {
            _Atomic uint64_t *slot = &table[(key + probe) & (slots - 1)];
            uint64_t found = *slot;

            if (!found && atomic_compare_exchange_strong(slot, &found, key))
                return true;
            if (found == key)
                return false;
        }
    }
    return true;
}

static void *reserve(struct gf_notes *notes, size_t bytes, size_t room)
{
    uint64_t used = notes->used;

    while (used + bytes <= room)
        if (atomic_compare_exchange_weak(&notes->used, &used, used + bytes))
            return notes->records + used;
    return NULL;
}

void gf_notes_add(struct gf_notes *notes, enum gf_note_kind kind, const char *path,
                  struct gf_facts file)
{
    size_t length = strlen(path);
    size_t bytes = (sizeof(struct gf_note) + length + ALIGNMENT) / ALIGNMENT * ALIGNMENT;
    struct gf_note *note = reserve(notes, bytes, kind == GF_NOTE_READ ? ROOM_FOR_READS : ROOM);

    if (!note)
        return;
    note->bytes = bytes;
    atomic_signal_fence(memory_order_seq_cst);
    note->file = file;
    memcpy(note->path, path, length + 1);
    note->kind = kind;
}

void gf_notes_add_all(struct gf_notes *notes, const struct gf_notes *others)
{
    void *place = reserve(notes, others->used, ROOM);

    if (place)
        memcpy(place, others->records, others->used);
}

/* A process that was killed while it added a note has left zeros, or a note of no kind. */
const struct gf_note *gf_notes_next(const struct gf_notes *notes, const struct gf_note *note)
{
    size_t used = notes->used, at = note ? (const char *)note - notes->records + note->bytes : 0;

    while (used <= ROOM && at + sizeof *note < used) {
        note = (const void *)(notes->records + at);
        if (note->bytes % ALIGNMENT || note->bytes > MAX_NOTE_BYTES || at + note->bytes > used)
            return NULL;
        if (note->bytes > sizeof *note && note->kind && !notes->records[at + note->bytes - 1])
            return note;
        at += note->bytes ? note->bytes : ALIGNMENT;
    }
    return NULL;
}

size_t gf_notes_file_size(int fd)
{
    uint64_t used = 0;

    return pread(fd, &used, sizeof used, offsetof(struct gf_notes, used)) > 0 ? used : 0;
}

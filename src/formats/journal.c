#include "formats/journal.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

/* The file consists of a file_header, followed by a row_header and the values for each row. */
typedef struct file_header {
    char magic[16];
    uint64_t settings_hash;
} file_header;

typedef struct row_header {
    uint64_t key, checksum;
} row_header;

static off_t get_row_offset(const kd_journal *journal, size_t row) {
    return (off_t)(sizeof(file_header) + row * (sizeof(row_header) + journal->width * sizeof(float)));
}

static row_header make_row_header(const kd_journal *journal, uint64_t key, const float *values) {
    return (row_header){key, kd_derive_key(key, kd_hash_string((kd_string_view){(const char *)values,
                                                                                journal->width * sizeof *values}))};
}

static kd_string_view view_key(const uint64_t *key) {
    return (kd_string_view){(const char *)key, sizeof *key};
}

/* `result` is that of the system call. A short read sets no errno. */
static kd_status report_io_error(const kd_journal *journal, const char *verb, ssize_t result, kd_error *error) {
    return KD_FAIL_SYSTEM(error, result < 0 ? errno : EIO, verb, journal->path ? journal->path : "features in memory");
}

/* A short write sets no errno, so the remainder is written until a call fails. */
static kd_status write_bytes(const kd_journal *journal, const void *bytes, size_t size, off_t offset, kd_error *error) {
    for (size_t written_size = 0; written_size < size;) {
        ssize_t result = pwrite(journal->descriptor, (const char *)bytes + written_size, size - written_size,
                                offset + (off_t)written_size);
        if (result <= 0)
            return report_io_error(journal, "write", result, error);
        written_size += (size_t)result;
    }
    return KD_OK;
}

/* Indexes the existing rows, up to the first that is incomplete, corrupt or a duplicate. */
static kd_status recover_rows(kd_journal *journal, kd_error *error) {
    [[gnu::cleanup(kd_arena_free)]] kd_arena arena = {};
    float *values = KD_NEW(&arena, float, journal->width);
    KD_CHECK(KD_ALLOCATED(values, error));
    row_header header;
    struct iovec buffers[] = {{&header, sizeof header}, {values, journal->width * sizeof *values}};
    ssize_t row_size = get_row_offset(journal, 1) - get_row_offset(journal, 0);
    while (preadv(journal->descriptor, buffers, 2, get_row_offset(journal, journal->row_count)) == row_size) {
        bool is_valid = header.checksum == make_row_header(journal, header.key, values).checksum;
        if (!is_valid || kd_journal_find(journal, header.key) != KD_NONE)
            break;
        KD_CHECK(KD_ALLOCATED(kd_ids_add(journal->keys, view_key(&header.key)) != KD_NONE, error));
        journal->row_count++;
    }
    return KD_OK;
}

static kd_status lock_and_recover(kd_journal *journal, const char *path, uint64_t settings_hash, kd_error *error) {
    file_header expected_header = {"kindred rows 2\n", settings_hash}, actual_header;
    if (flock(journal->descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: another run is writing to it", path);
    ssize_t size = pread(journal->descriptor, &actual_header, sizeof actual_header, 0);
    journal->was_restarted = size == sizeof actual_header &&
                             memcmp(actual_header.magic, "kindred rows 1\n", sizeof actual_header.magic) == 0;
    if (journal->was_restarted && ftruncate(journal->descriptor, 0) != 0)
        return report_io_error(&(kd_journal){.path = (char *)path}, "write", -1, error);
    if (size != 0 && !journal->was_restarted &&
        (size != sizeof actual_header || memcmp(&actual_header, &expected_header, sizeof actual_header) != 0))
        return KD_FAIL(error, KD_ERROR_INPUT,
                       "%s: the checkpoint is from a run with another encoder or other settings.\n"
                       "Repeat that run's command to finish it, or delete the checkpoint to start again.",
                       path);
    journal->path = path ? strdup(path) : nullptr;
    KD_CHECK(KD_ALLOCATED(journal->path || !path, error));
    KD_CHECK(write_bytes(journal, &expected_header, sizeof expected_header, 0, error));
    return recover_rows(journal, error);
}

kd_status kd_journal_open(kd_journal *journal, const char *path, uint64_t settings_hash, size_t width,
                          kd_error *error) {
    *journal = (kd_journal){.width = width, .keys = kd_ids_new()};
    KD_CHECK(KD_ALLOCATED(journal->keys, error));
    journal->descriptor = path ? open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666) : memfd_create("features", MFD_CLOEXEC);
    if (journal->descriptor < 0)
        return report_io_error(&(kd_journal){.path = (char *)path}, "write", -1, error);
    return lock_and_recover(journal, path, settings_hash, error);
}

void kd_journal_close(kd_journal *journal) {
    if (journal->path && journal->row_count == 0)
        unlink(journal->path);
    if (journal->keys && journal->descriptor >= 0)
        close(journal->descriptor);
    kd_ids_free(journal->keys);
    free(journal->path);
}

uint32_t kd_journal_find(const kd_journal *journal, uint64_t key) {
    return kd_ids_find(journal->keys, view_key(&key));
}

kd_status kd_journal_append(uint32_t *row, kd_journal *journal, uint64_t key, const float *values, kd_error *error) {
    row_header header = make_row_header(journal, key, values);
    off_t offset = get_row_offset(journal, journal->row_count);
    KD_CHECK(write_bytes(journal, &header, sizeof header, offset, error));
    KD_CHECK(write_bytes(journal, values, journal->width * sizeof *values, offset + (off_t)sizeof header, error));
    *row = (uint32_t)journal->row_count++;
    return KD_OK;
}

kd_status kd_journal_read(float *out, const kd_journal *journal, size_t row, size_t first_column, size_t column_count,
                          kd_error *error) {
    ssize_t size = pread(journal->descriptor, out, column_count * sizeof *out,
                         get_row_offset(journal, row) + (off_t)(sizeof(row_header) + first_column * sizeof *out));
    return size == (ssize_t)(column_count * sizeof *out) ? KD_OK : report_io_error(journal, "read", size, error);
}

/* An append-only file of keyed float rows, from which a killed run can resume. */
#ifndef KD_FORMATS_JOURNAL_H
#define KD_FORMATS_JOURNAL_H

#include "core/ids.h"

typedef struct kd_journal {
    char *path; /* NULL for a journal in memory */
    int descriptor;
    size_t width, row_count;
    kd_ids *keys;       /* the keys of the rows recovered from an earlier run */
    bool was_restarted; /* the file had version 1, whose keys did not depend on the contents of a row's source */
} kd_journal;

/* Opens or creates a journal of rows of `width` floats. Close it whether or not this succeeds.
 *
 * path:          NULL keeps the journal in memory. A file that another process has open is rejected.
 * settings_hash: covers everything other than its key that a row depends on. A file with another hash is rejected. */
kd_status kd_journal_open(kd_journal *journal, const char *path, uint64_t settings_hash, size_t width, kd_error *error);

/* Closes a journal, which may be zeroed, and removes its file if it has no rows. */
void kd_journal_close(kd_journal *journal);

/* Returns the index of the recovered row with `key`, or KD_NONE. */
uint32_t kd_journal_find(const kd_journal *journal, uint64_t key);

/* Appends values: [width] under `key`, and sets *row to the new row's index. */
kd_status kd_journal_append(uint32_t *row, kd_journal *journal, uint64_t key, const float *values, kd_error *error);

/* Reads `column_count` values of `row`, starting at `first_column`, into `out`. */
kd_status kd_journal_read(float *out, const kd_journal *journal, size_t row, size_t first_column, size_t column_count,
                          kd_error *error);

#endif

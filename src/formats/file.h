/* Mapping input files, and writing output files atomically. */
#ifndef KD_FORMATS_FILE_H
#define KD_FORMATS_FILE_H

#include "core/memory.h"
#include "core/string_view.h"

#include <limits.h>
#include <stdio.h>

/* Also returns true if the check fails with an I/O error, so that the subsequent read reports that error. */
bool kd_file_exists(const char *path);
bool kd_is_directory(const char *path);
bool kd_is_same_file(const char *first_path, const char *second_path);
bool kd_file_starts_with(const char *path, const char *magic);

/* Returns the length of `path` up to and including its last slash. */
int kd_get_directory_length(const char *path);

/* If `path` is a symbolic link, replaces it by the path that the link names, and returns true. */
bool kd_follow_link(char path[static PATH_MAX]);

/* Creates the missing parent directories of `path`. */
kd_status kd_make_parent_directories(const char *path, kd_error *error);

/* Removes a file, or a directory recursively. It ignores errors and does not follow symbolic links. */
void kd_remove_tree(const char *path);

/* Creates and locks the file at `path`, until the descriptor *lock is closed. If another process holds the lock, the
 * error reports that `resource_name` is in use. */
kd_status kd_lock_file(int *lock, const char *path, const char *resource_name, kd_error *error);

/* Locks the directory of `path` against commits by other processes, until the returned descriptor is closed. It
 * continues without the lock after about five seconds, and returns -1 if the directory cannot be opened. */
int kd_lock_parent_directory(const char *path);

/* Returns a hash of the inode and modification time of `path`. kd_check_unchanged() fails if it differs from `stamp`.
 */
uint64_t kd_get_file_stamp(const char *path);
kd_status kd_check_unchanged(const char *path, uint64_t stamp, kd_error *error);

/* Maps the non-empty regular file at `path` read-only. kd_file_unmap() also accepts a zeroed view. */
kd_status kd_file_map(kd_string_view *contents, const char *path, kd_error *error);
void kd_file_unmap(kd_string_view contents);

/* kd_file_unmap() for [[gnu::cleanup]]. */
static inline void kd_release_mapping(const kd_string_view *contents) {
    kd_file_unmap(*contents);
}

/* Sets *text to `contents` without a byte-order mark. Fails if it contains a NUL byte. */
kd_status kd_decode_text(kd_string_view *text, kd_string_view contents, const char *path, kd_error *error);

/* Returns '\n' if `text` contains one, and otherwise '\r'. */
char kd_detect_line_end(kd_string_view text);

/* Removes the first line from `text` and returns it, including its `line_end`. */
kd_string_view kd_take_line(kd_string_view *text, char line_end);

/* A file that is written under a temporary name. Write errors are remembered until kd_output_close(). */
typedef struct kd_output {
    const char *name; /* the path as the caller passed it */
    char *target, *temporary;
    FILE *file;
    int write_errno; /* the first errno, or ECANCELED */
    size_t unsynced_size;
    const kd_context *context; /* NULL, or set after opening, so that a cancellation ends a long write */
} kd_output;

/* Fails if `path` is write-protected. If it is a symbolic link, the output replaces the link's target. */
kd_status kd_output_open(kd_output *output, const char *path, kd_error *error);

/* The same, but the output replaces a symbolic link itself, whose target may belong to another file. */
kd_status kd_output_open_nofollow(kd_output *output, const char *path, kd_error *error);

void kd_output_write(kd_output *output, const void *bytes, size_t size);
void kd_output_print(kd_output *output, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Flushes, syncs and closes the temporary file, and reports the first write error. */
kd_status kd_output_close(kd_output *output, kd_error *error);

/* Closes the file if it is open, and renames it to its target. */
kd_status kd_output_commit(kd_output *output, kd_error *error);

/* Initialises an output that makes kd_outputs_commit() remove `path`. It has no effect if the file does not exist,
 * and fails if the file is write-protected. */
kd_status kd_output_init_removal(kd_output *output, const char *path, kd_error *error);

/* Commits `file` and sidecars: [sidecar_count], or none of them. Zeroed sidecars are skipped. `file` is absent while
 * they are replaced, so a killed process never leaves it with mismatched sidecars. */
kd_status kd_outputs_commit(kd_output *file, kd_output *sidecars, size_t sidecar_count, kd_error *error);

/* Frees an opened or zeroed output, and removes its temporary file unless it was committed. */
void kd_output_release(kd_output *output);

#endif

#include "formats/file.h"

#include "core/context.h"
#include "core/memory_limit.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdarg.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static kd_status check_regular(const struct stat *file_stat, const char *path, kd_error *error) {
    if (S_ISREG(file_stat->st_mode))
        return KD_OK;
    return KD_FAIL(error, KD_ERROR_INPUT, "%s: is a %s, not a file", path,
                   S_ISDIR(file_stat->st_mode) ? "directory" : "device or a pipe");
}

bool kd_file_exists(const char *path) {
    return access(path, F_OK) == 0 || errno == EIO || errno == ESTALE || errno == ENOMEM;
}

bool kd_is_directory(const char *path) {
    struct stat file_stat;
    return stat(path, &file_stat) == 0 && S_ISDIR(file_stat.st_mode);
}

bool kd_is_same_file(const char *first_path, const char *second_path) {
    struct stat first, second;
    return stat(first_path, &first) == 0 && stat(second_path, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

bool kd_file_starts_with(const char *path, const char *magic) {
    kd_string_view contents = {};
    bool has_magic = kd_file_map(&contents, path, nullptr) == KD_OK && kd_starts_with(contents, magic);
    kd_file_unmap(contents);
    return has_magic;
}

int kd_get_directory_length(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? (int)(slash - path) + 1 : 0;
}

bool kd_follow_link(char path[static PATH_MAX]) {
    char target[PATH_MAX];
    ssize_t length = readlink(path, target, sizeof target);
    int offset = length > 0 && target[0] != '/' ? kd_get_directory_length(path) : 0;
    if (length <= 0 || offset + length >= PATH_MAX)
        return false;
    memcpy(path + offset, target, (size_t)length);
    path[offset + length] = '\0';
    return true;
}

char *kd_file_of(const char *name) {
    const char *colon = kd_file_exists(name) ? nullptr : strrchr(name, ':');
    char *file = colon ? strndup(name, (size_t)(colon - name)) : nullptr;
    if (file && kd_file_exists(file))
        return file;
    free(file);
    return strdup(name);
}

kd_status kd_make_parent_directories(const char *path, kd_error *error) {
    char *directory = strdup(path);
    kd_status status = KD_ALLOCATED(directory, error);
    for (char *slash = directory; !status && *slash && (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        int mkdir_errno = mkdir(directory, 0777) == 0 ? 0 : errno;
        if (mkdir_errno && mkdir_errno != EEXIST && !kd_is_directory(directory))
            status = KD_FAIL_SYSTEM(error, mkdir_errno, "create the directory", directory);
    }
    free(directory);
    return status;
}

static int remove_entry(const char *path, const struct stat *, int, struct FTW *) {
    return remove(path);
}

void kd_remove_tree(const char *path) {
    nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

kd_status kd_lock_file(int *lock, const char *path, const char *resource_name, kd_error *error) {
    KD_CHECK(kd_make_parent_directories(path, error));
    int descriptor = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (descriptor < 0)
        return KD_FAIL_SYSTEM(error, errno, "write", path);
    if (flock(descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) { /* some file systems have no locks */
        close(descriptor);
        return KD_FAIL(error, KD_ERROR_SYSTEM, "%s is in use by another run of Kindred", resource_name);
    }
    *lock = descriptor;
    return KD_OK;
}

int kd_lock_parent_directory(const char *path) {
    enum { MAX_ATTEMPT_COUNT = 5000, RETRY_INTERVAL_MICROSECONDS = 1000 };
    char directory[PATH_MAX];
    snprintf(directory, sizeof directory, "%.*s.", kd_get_directory_length(path), path);
    int lock = open(directory, O_RDONLY | O_CLOEXEC);
    for (int attempt = 0; lock >= 0 && attempt < MAX_ATTEMPT_COUNT; attempt++) {
        if (flock(lock, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK)
            break;
        usleep(RETRY_INTERVAL_MICROSECONDS);
    }
    return lock;
}

uint64_t kd_get_file_stamp(const char *path) {
    struct stat file_stat;
    if (stat(path, &file_stat) != 0)
        return 0;
    uint64_t stamp = kd_derive_key(file_stat.st_ino, (uint64_t)file_stat.st_mtim.tv_sec);
    return kd_derive_key(stamp, (uint64_t)file_stat.st_mtim.tv_nsec);
}

kd_status kd_check_unchanged(const char *path, uint64_t stamp, kd_error *error) {
    return kd_get_file_stamp(path) == stamp
               ? KD_OK
               : KD_FAIL(error, KD_ERROR_SYSTEM, "%s: the file changed while it was read; try again", path);
}

kd_status kd_file_map(kd_string_view *contents, const char *path, kd_error *error) {
    kd_status status;
    struct stat file_stat;
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0)
        return KD_FAIL_SYSTEM(error, errno, "read", path);
    if (fstat(descriptor, &file_stat) != 0)
        KD_TRY(KD_FAIL_SYSTEM(error, errno, "read", path));
    KD_TRY(check_regular(&file_stat, path, error));
    if (file_stat.st_size == 0)
        KD_RAISE(error, KD_ERROR_INPUT, "%s: the file is empty", path);
    const char *start = mmap(nullptr, (size_t)file_stat.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (start == MAP_FAILED)
        KD_TRY(KD_FAIL_SYSTEM(error, errno, "read", path));
    kd_string_view mapping = {start, (size_t)file_stat.st_size};
    if (!kd_has_headroom(0)) {
        kd_file_unmap(mapping);
        KD_TRY(KD_FAIL_SYSTEM(error, ENOMEM, "read", path));
    }
    *contents = mapping;
done:
    close(descriptor);
    return status;
}

void kd_file_unmap(kd_string_view contents) {
    if (contents.start)
        munmap((void *)contents.start, contents.length);
}

kd_status kd_decode_text(kd_string_view *text, kd_string_view contents, const char *path, kd_error *error) {
    if (memchr(contents.start, '\0', contents.length))
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: not UTF-8 text; if it is UTF-16 or a spreadsheet, save it as UTF-8",
                       path);
    size_t bom_length = kd_starts_with(contents, "\xef\xbb\xbf") ? 3 : 0;
    *text = (kd_string_view){contents.start + bom_length, contents.length - bom_length};
    return KD_OK;
}

char kd_detect_line_end(kd_string_view text) {
    return memchr(text.start, '\n', text.length) ? '\n' : '\r';
}

kd_string_view kd_take_line(kd_string_view *text, char line_end) {
    const char *end = memchr(text->start, line_end, text->length);
    kd_string_view line = {text->start, end ? (size_t)(end - text->start) + 1 : text->length};
    *text = (kd_string_view){text->start + line.length, text->length - line.length};
    return line;
}

/* A rename ignores the permissions of the file that it replaces. A file without write bits is protected from root too.
 * Sets *mode to the file's mode, or to 0 if it does not exist. */
static kd_status check_replaceable(mode_t *mode, const char *path, kd_error *error) {
    struct stat file_stat;
    *mode = 0;
    if (stat(path, &file_stat) != 0)
        return errno == ENOENT ? KD_OK : KD_FAIL_SYSTEM(error, errno, "write", path);
    KD_CHECK(check_regular(&file_stat, path, error));
    *mode = file_stat.st_mode;
    if (access(path, W_OK) != 0 && errno != ENOENT) /* a concurrent commit may have renamed it */
        return KD_FAIL_SYSTEM(error, errno, "write", path);
    return *mode & (S_IWUSR | S_IWGRP | S_IWOTH) ? KD_OK : KD_FAIL_SYSTEM(error, EACCES, "write", path);
}

static kd_status open_temporary_file(kd_output *output, const char *path, bool follows_links, kd_error *error) {
    mode_t mode;
    char target[PATH_MAX];
    *output = (kd_output){.name = path};
    KD_CHECK(check_replaceable(&mode, path, error)); /* which also rejects a cycle of links */
    snprintf(target, sizeof target, "%s", path);
    while (follows_links && kd_follow_link(target))
        continue;
    KD_CHECK(KD_ALLOCATED(output->target = strdup(target), error));

    for (unsigned attempt = 0; !output->file; attempt++) {
        char *temporary;
        if (asprintf(&temporary, "%s.%ld-%u.part", output->target, (long)getpid(), attempt) < 0)
            return KD_NO_MEMORY(error);
        output->file = fopen(temporary, "wbxe");
        int open_errno = errno;
        if (output->file)
            output->temporary = temporary;
        else
            free(temporary);
        if (!output->file && open_errno != EEXIST)
            return KD_FAIL_SYSTEM(error, open_errno, "write", path);
    }
    if (mode) /* preserve the permissions */
        fchmod(fileno(output->file), mode & 0777);
    return KD_OK;
}

kd_status kd_output_open(kd_output *output, const char *path, kd_error *error) {
    return open_temporary_file(output, path, true, error);
}

kd_status kd_output_open_nofollow(kd_output *output, const char *path, kd_error *error) {
    return open_temporary_file(output, path, false, error);
}

static constexpr size_t POLL_INTERVAL_SIZE = 1 << 20;
static constexpr size_t SYNC_INTERVAL_SIZE = 64 << 20;

static void sync_output(kd_output *output) {
    if (!output->write_errno && (fflush(output->file) != 0 || fsync(fileno(output->file)) != 0))
        output->write_errno = errno;
    output->unsynced_size = 0;
}

/* A sync cannot be cancelled, so a large file is synced in parts. */
static void record_write(kd_output *output, size_t size) {
    bool is_poll_due = output->unsynced_size % POLL_INTERVAL_SIZE + size >= POLL_INTERVAL_SIZE;
    output->unsynced_size += size;
    if (!output->context || !is_poll_due)
        return;
    if (kd_is_writing_cancelled(output->context))
        output->write_errno = ECANCELED;
    if (output->unsynced_size >= SYNC_INTERVAL_SIZE)
        sync_output(output);
}

void kd_output_write(kd_output *output, const void *bytes, size_t size) {
    for (size_t offset = 0; !output->write_errno && offset < size; offset += POLL_INTERVAL_SIZE) {
        size_t chunk_size = kd_min(size - offset, POLL_INTERVAL_SIZE);
        if (fwrite((const char *)bytes + offset, 1, chunk_size, output->file) == chunk_size)
            record_write(output, chunk_size);
        else
            output->write_errno = errno;
    }
}

void kd_output_print(kd_output *output, const char *format, ...) {
    if (output->write_errno)
        return;
    va_list arguments;
    va_start(arguments, format);
    int length = vfprintf(output->file, format, arguments);
    if (length >= 0)
        record_write(output, (size_t)length);
    else
        output->write_errno = errno;
    va_end(arguments);
}

kd_status kd_output_close(kd_output *output, kd_error *error) {
    if (output->file) {
        sync_output(output);
        if (fclose(output->file) != 0 && !output->write_errno)
            output->write_errno = errno;
        output->file = nullptr;
    }
    if (output->write_errno == ECANCELED)
        return KD_FAIL(error, KD_CANCELLED, "interrupted while writing");
    return output->write_errno ? KD_FAIL_SYSTEM(error, output->write_errno, "write", output->name) : KD_OK;
}

kd_status kd_output_commit(kd_output *output, kd_error *error) {
    KD_CHECK(kd_output_close(output, error));
    if (rename(output->temporary, output->target) != 0)
        return KD_FAIL_SYSTEM(error, errno, "write", output->name);
    free(output->temporary);
    output->temporary = nullptr;
    return KD_OK;
}

kd_status kd_output_init_removal(kd_output *output, const char *path, kd_error *error) {
    *output = (kd_output){.name = path};
    mode_t mode;
    struct stat link_stat;
    KD_CHECK(check_replaceable(&mode, path, error));
    return KD_ALLOCATED(lstat(path, &link_stat) != 0 || (output->target = strdup(path)), error);
}

/* One output of a group that is committed together. */
typedef struct replacement {
    kd_output *output;
    char backup_path[PATH_MAX + 32];
    bool has_backup, is_committed;
} replacement;

/* Renames the existing target, if there is one, to entry->backup_path. */
static kd_status back_up_target(replacement *entry, kd_error *error) {
    snprintf(entry->backup_path, sizeof entry->backup_path, "%s.%ld.old", entry->output->target, (long)getpid());
    entry->has_backup = rename(entry->output->target, entry->backup_path) == 0;
    return entry->has_backup || errno == ENOENT ? KD_OK : KD_FAIL_SYSTEM(error, errno, "replace", entry->output->name);
}

static void roll_back_replacement(const replacement *entry) {
    if (entry->has_backup)
        rename(entry->backup_path, entry->output->target);
    else if (entry->is_committed)
        unlink(entry->output->target);
}

kd_status kd_outputs_commit(kd_output *file, kd_output *sidecars, size_t sidecar_count, kd_error *error) {
    [[gnu::cleanup(kd_arena_free)]] kd_arena arena = {};
    replacement *replacements = KD_NEW(&arena, replacement, 1 + sidecar_count), *end = replacements;
    KD_CHECK(KD_ALLOCATED(replacements, error));
    for (size_t i = 0; i <= sidecar_count; i++) {
        kd_output *output = i == 0 ? file : &sidecars[i - 1];
        if (!output->target)
            continue;
        KD_CHECK(kd_output_close(output, error));
        end++->output = output;
    }

    /* A single rename is atomic, and needs no backup. */
    kd_status status = KD_OK;
    for (replacement *entry = replacements; !status && end - replacements > 1 && entry < end; entry++)
        status = back_up_target(entry, error);
    for (replacement *entry = end; !status && entry > replacements;) {
        entry--;
        status = entry->output->temporary ? kd_output_commit(entry->output, error) : KD_OK;
        entry->is_committed = status == KD_OK;
    }
    for (const replacement *entry = end; entry > replacements;) {
        entry--;
        if (status)
            roll_back_replacement(entry);
        else if (entry->has_backup)
            unlink(entry->backup_path);
    }
    return status;
}

void kd_output_release(kd_output *output) {
    if (output->file)
        fclose(output->file);
    if (output->temporary)
        unlink(output->temporary);
    free(output->temporary);
    free(output->target);
    *output = (kd_output){};
}

kd_status kd_file_save(const char *path, const void *bytes, size_t size, kd_error *error) {
    [[gnu::cleanup(kd_output_release)]] kd_output output = {};
    KD_CHECK(kd_output_open(&output, path, error));
    kd_output_write(&output, bytes, size);
    return kd_output_commit(&output, error);
}

kd_status kd_check_writable(const char *path, kd_error *error) {
    kd_status status;
    kd_output probe;
    KD_TRY(kd_output_open(&probe, path, error));
    kd_output_write(&probe, "", 1);
    if (!probe.write_errno && fflush(probe.file) != 0)
        probe.write_errno = errno;
    if (probe.write_errno)
        status = KD_FAIL_SYSTEM(error, probe.write_errno, "write", path);
done:
    kd_output_release(&probe);
    return status;
}

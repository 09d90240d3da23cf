/* Runs one call repeatedly. For each number N on standard input, the Nth allocation, read or write of the run fails,
 * and a line of JSON reports the outcome. The linker redirects the library's calls here; see CMakeLists.txt.
 *
 * usage: faults LINE */
#include "line.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <hdf5.h>
#include <jansson.h>
#include <matio.h>
#include <omp.h>
#include <sanitizer/common_interface_defs.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <zip.h>
#include <zlib.h>

static _Atomic long countdown;
static const char *failed_function;
static _Thread_local bool is_in_parser;

static bool should_fail(const char *name, int error_number) {
    if (is_in_parser || --countdown != 0)
        return false;
    failed_function = name;
    if (getenv("KINDRED_TRACE_FAULTS"))
        __sanitizer_print_stack_trace();
    errno = error_number;
    return true;
}

// NOLINTBEGIN(misc-use-internal-linkage): the linker refers to the wrappers
// NOLINTBEGIN(bugprone-macro-parentheses)
#define WRAP(name, type, parameters)                                                                                   \
    type __real_##name parameters;                                                                                     \
    type __wrap_##name parameters
#define INJECT_FAULT(name, error_number, failure_value, type, parameters, ...)                                         \
    WRAP(name, type, parameters) {                                                                                     \
        return should_fail(#name, error_number) ? failure_value : __real_##name(__VA_ARGS__);                          \
    }
// NOLINTEND(bugprone-macro-parentheses)

// clang-format off
INJECT_FAULT(malloc, ENOMEM, nullptr, void *, (size_t count), count)
INJECT_FAULT(calloc, ENOMEM, nullptr, void *, (size_t count, size_t size), count, size)
INJECT_FAULT(reallocarray, ENOMEM, nullptr, void *, (void *buffer, size_t count, size_t size), buffer, count, size)
INJECT_FAULT(posix_memalign, ENOMEM, ENOMEM, int, (void **buffer, size_t alignment, size_t count), buffer, alignment, count)
INJECT_FAULT(strdup, ENOMEM, nullptr, char *, (const char *string), string)
INJECT_FAULT(strndup, ENOMEM, nullptr, char *, (const char *string, size_t count), string, count)
INJECT_FAULT(vasprintf, ENOMEM, -1, int, (char **string, const char *format, va_list arguments), string, format, arguments)
INJECT_FAULT(realpath, ENOMEM, nullptr, char *, (const char *path, char *out), path, out)
INJECT_FAULT(open_memstream, ENOMEM, nullptr, FILE *, (char **string, size_t *count), string, count)
INJECT_FAULT(access, EIO, -1, int, (const char *path, int mode), path, mode)
INJECT_FAULT(open, EIO, -1, int, (const char *path, int flags, int mode), path, flags, mode)
INJECT_FAULT(fstat, EIO, -1, int, (int file, struct stat *file_stat), file, file_stat)
INJECT_FAULT(mmap, ENOMEM, MAP_FAILED, void *, (void *buffer, size_t count, int protection, int flags, int file, off_t offset), buffer, count, protection, flags, file, offset)
INJECT_FAULT(pread, EIO, -1, ssize_t, (int file, void *buffer, size_t count, off_t offset), file, buffer, count, offset)
INJECT_FAULT(preadv, EIO, -1, ssize_t, (int file, const struct iovec *buffer, int count, off_t offset), file, buffer, count, offset)
INJECT_FAULT(pwrite, ENOSPC, -1, ssize_t, (int file, const void *buffer, size_t count, off_t offset), file, buffer, count, offset)
INJECT_FAULT(fopen, ENOSPC, nullptr, FILE *, (const char *path, const char *mode), path, mode)
INJECT_FAULT(vfprintf, ENOSPC, -1, int, (FILE *file, const char *format, va_list arguments), file, format, arguments)
INJECT_FAULT(fflush, ENOSPC, EOF, int, (FILE *file), file)
INJECT_FAULT(fsync, EIO, -1, int, (int file), file)
INJECT_FAULT(syncfs, EIO, -1, int, (int file), file)
INJECT_FAULT(rename, EIO, -1, int, (const char *from, const char *to), from, to)
INJECT_FAULT(mkdir, ENOSPC, -1, int, (const char *path, mode_t mode), path, mode)
INJECT_FAULT(gzread, EIO, -1, int, (gzFile file, void *buffer, unsigned count), file, buffer, count)
INJECT_FAULT(gzwrite, ENOSPC, 0, int, (gzFile file, const void *buffer, unsigned count), file, buffer, count)
INJECT_FAULT(zip_fread, EIO, -1, zip_int64_t, (zip_file_t *file, void *buffer, zip_uint64_t count), file, buffer, count)
INJECT_FAULT(H5Fopen, EIO, -1, hid_t, (const char *path, unsigned flags, hid_t properties), path, flags, properties)
INJECT_FAULT(H5Dread, EIO, -1, herr_t, (hid_t id, hid_t type, hid_t to, hid_t from, hid_t properties, void *buffer), id, type, to, from, properties, buffer)
INJECT_FAULT(Mat_VarRead, EIO, nullptr, matvar_t *, (mat_t *file, const char *name), file, name)
// clang-format on

WRAP(asprintf, int, (char **string, const char *format, ...)) {
    va_list arguments;
    va_start(arguments, format);
    int length = __wrap_vasprintf(string, format, arguments);
    va_end(arguments);
    return length;
}

/* jansson's parser overruns its buffer if it cannot grow it, so a parse can only fail as a whole here. */
WRAP(json_loadb, json_t *, (const char *text, size_t size, size_t flags, json_error_t *error)) {
    bool is_failing = should_fail("json_loadb", ENOMEM);
    is_in_parser = true;
    json_t *value = __real_json_loadb(text, is_failing ? 0 : size, flags, error);
    is_in_parser = false;
    return value;
}

WRAP(json_loads, json_t *, (const char *text, size_t flags, json_error_t *error)) {
    return text ? __wrap_json_loadb(text, strlen(text), flags, error) : nullptr;
}

/* Writes to a memory stream cannot fail with ENOSPC. */
WRAP(fwrite, size_t, (const void *buffer, size_t size, size_t count, FILE *file)) {
    if (fileno(file) < 0 || !should_fail("fwrite", ENOSPC))
        return __real_fwrite(buffer, size, count, file);
    return 0;
}

WRAP(fclose, int, (FILE * file)) {
    bool is_file = fileno(file) >= 0;
    int result = __real_fclose(file);
    return is_file && should_fail("fclose", EIO) ? EOF : result;
}
// NOLINTEND(misc-use-internal-linkage)

static int count_open_files(void) {
    int file_count = 0;
    for (int file = 0; file < 64; file++)
        file_count += fcntl(file, F_GETFD) >= 0;
    return file_count;
}

int main(int argc, char **argv) {
    char line[32];
    json_set_alloc_funcs(__wrap_malloc, free);
    omp_set_num_threads(1);
    while (argc == 2 && fgets(line, sizeof line, stdin)) {
        char *result_json = nullptr;
        kd_error error = {};
        long fault_number = strtol(line, nullptr, 10);
        failed_function = nullptr;
        countdown = fault_number;
        kd_status status = run_line(&result_json, argv[1], &error);
        long call_count = fault_number - countdown;
        countdown = 0;
        json_t *report = json_pack("{s:i, s:s?, s:s, s:s?, s:I, s:i}", "status", status, "json", result_json, "message",
                                   error.message, "failed_function", failed_function, "calls", (json_int_t)call_count,
                                   "open_files", count_open_files());
        json_dumpf(report, stdout, 0);
        puts("");
        fflush(stdout);
        json_decref(report);
        free(result_json);
    }
    return 0;
}

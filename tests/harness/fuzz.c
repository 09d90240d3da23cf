/* The libFuzzer entry point. Each line of KINDRED_FUZZ has a file name, a tab and a call. An input's first byte selects
 * a line, and the rest is written to that file before the call runs. Checksums would hide an archive's members from the
 * fuzzer, so an input that continues with MEMBER_MARKER is converted to an archive: each member is a MEMBER_MARKER, a
 * name, a newline and the contents. */
#include "formats/file.h"
#include "formats/unpack.h"
#include "line.h"

#include <glob.h>
#include <omp.h>
#include <unistd.h>
#include <zip.h>

#define MEMBER_MARKER "\xfe\xfd\xfc"

static void write_archive(const char *path, kd_string_view remaining) {
    zip_t *archive = zip_open(path, ZIP_CREATE | ZIP_TRUNCATE, nullptr);
    while (remaining.length > 0) {
        remaining = (kd_string_view){remaining.start + strlen(MEMBER_MARKER), remaining.length - strlen(MEMBER_MARKER)};
        const char *end = memmem(remaining.start, remaining.length, MEMBER_MARKER, strlen(MEMBER_MARKER));
        kd_string_view member = {remaining.start, end ? (size_t)(end - remaining.start) : remaining.length};
        remaining = (kd_string_view){member.start + member.length, remaining.length - member.length};
        kd_string_view line = kd_trim_string(kd_take_line(&member, '\n'));
        char name[256];
        snprintf(name, sizeof name, "%.*s", (int)line.length, line.length ? line.start : "");
        zip_source_t *source = zip_source_buffer(archive, member.start, member.length, 0);
        zip_int64_t index = zip_file_add(archive, name, source, ZIP_FL_ENC_CP437);
        if (index < 0)
            zip_source_free(source);
        else
            zip_set_file_compression(archive, (zip_uint64_t)index, ZIP_CM_STORE, 0);
    }
    if (zip_close(archive) != 0)
        zip_discard(archive);
}

/* Aborts if extraction creates a file outside the target directory. */
static void check_unpack(const char *path) {
    glob_t matches;
    kd_unpack_archive(path, "", "inside/target", &(kd_context){}, nullptr);
    kd_remove_tree("inside/target");
    if (glob("inside/*", 0, nullptr, &matches) != GLOB_NOMATCH)
        abort();
}

/* A study's paths must stay in the working directory; otherwise the fuzzer could make it read the whole disk. */
static bool may_escape_directory(kd_string_view text) {
    for (size_t i = 0; i < text.length; i++)
        if (strchr("/~$\\", text.start[i]) || (i > 0 && text.start[i] == '.' && text.start[i - 1] == '.'))
            return true;
    return false;
}

// NOLINTNEXTLINE(misc-use-internal-linkage): libFuzzer calls it
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static char *lines[64];
    static size_t line_count;
    for (char *remaining = line_count ? nullptr : getenv("KINDRED_FUZZ"); remaining && line_count < KD_LENGTH(lines);)
        lines[line_count++] = strsep(&remaining, "\n");
    if (size == 0 || line_count == 0)
        return 0;
    char path[256], *result_json = nullptr;
    const char *line = lines[data[0] % line_count], *call = strchr(line, '\t') + 1;
    kd_string_view contents = {(const char *)data + 1, size - 1};
    snprintf(path, sizeof path, "%.*s", (int)(call - line - 1), line);
    if (kd_ends_with(path, ".yaml") && may_escape_directory(contents))
        return 0;
    omp_set_num_threads(1);
    unlink(path);
    if (kd_starts_with(contents, MEMBER_MARKER)) {
        write_archive(path, contents);
    } else {
        FILE *file = fopen(path, "wb");
        if (!file)
            abort();
        fwrite(contents.start, 1, contents.length, file);
        fclose(file);
    }
    kd_error error = {};
    kd_status status = strcmp(call, "unpack") == 0 ? (check_unpack(path), KD_OK) : run_line(&result_json, call, &error);
    if (status == KD_ERROR_MEMORY || (status != KD_OK && !*error.message)) {
        fprintf(stderr, "expected an input error with a message for a small file, but got \"%s\"\n", error.message);
        abort();
    }
    free(result_json);
    return 0;
}

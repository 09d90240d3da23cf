#include "net/download.h"

#include "formats/json.h"
#include "net/retry.h"

#include <errno.h>
#include <unistd.h>

typedef struct partial_file {
    const char *path;
    const char *version_path; /* NULL if `expected_size` is known */
    FILE *file;
    size_t size, expected_size;
    int write_errno;
    bool has_body_started, is_outdated, is_too_long; /* of the current response */
} partial_file;

/* Stores the resource's version for a new download. Returns false if a resumed download has another version. */
static bool check_version(const partial_file *partial, const kd_response *response) {
    kd_string_view tag = kd_http_find_header(response, "etag");
    if (tag.length == 0)
        tag = kd_http_find_header(response, "last-modified");
    char text[256];
    snprintf(text, sizeof text, "%.*s", (int)tag.length, tag.start);
    json_auto_t *version = json_pack("{s:o}", "version", kd_json_from_text(text));
    if (partial->size == 0) {
        if (version) /* if this fails, a later attempt restarts instead of resuming */
            (void)kd_json_save(version, partial->version_path, nullptr);
        return true;
    }
    json_auto_t *stored_version = nullptr;
    return kd_json_load(&stored_version, partial->version_path, nullptr) == KD_OK &&
           json_equal(stored_version, version);
}

static bool append_bytes(void *state, const kd_response *response, kd_string_view bytes) {
    partial_file *partial = state;
    partial->is_outdated = partial->version_path && !partial->has_body_started && !check_version(partial, response);
    partial->is_too_long = bytes.length > partial->expected_size - partial->size;
    partial->has_body_started = true;
    if (partial->is_outdated || partial->is_too_long)
        return false;
    size_t written_size = fwrite(bytes.start, 1, bytes.length, partial->file);
    partial->write_errno = written_size == bytes.length ? 0 : errno;
    partial->size += written_size;
    return written_size == bytes.length;
}

static kd_status truncate_file(partial_file *partial, kd_error *error) {
    partial->size = 0;
    if (fflush(partial->file) != 0 || ftruncate(fileno(partial->file), 0) != 0)
        return KD_FAIL_SYSTEM(error, errno, "write", partial->path);
    return KD_OK;
}

/* Requests the missing bytes once. response->outcome is KD_HTTP_SUCCEEDED only if the file is then complete. */
static kd_status request_remainder(kd_response *response, partial_file *partial, const kd_request *request,
                                   kd_error *error) {
    partial->has_body_started = partial->is_outdated = partial->is_too_long = false;
    KD_CHECK(kd_http_send(response, request, &(kd_body_sink){partial->size, append_bytes, partial}, error));
    if (partial->write_errno)
        return KD_FAIL_SYSTEM(error, partial->write_errno, "write", partial->path);
    bool is_too_short =
        response->outcome == KD_HTTP_SUCCEEDED && !partial->version_path && partial->size < partial->expected_size;
    if (is_too_short || partial->is_too_long)
        snprintf(response->failure_reason, sizeof response->failure_reason,
                 "the response is %s than the declared %zu bytes", is_too_short ? "shorter" : "longer",
                 partial->expected_size);
    if (is_too_short)
        response->outcome = KD_HTTP_TRANSIENT_FAILURE;
    if (partial->is_outdated)
        response->outcome = KD_HTTP_RANGE_REJECTED;
    return KD_OK;
}

/* Only a size that this call has not reached before counts as progress. Otherwise, a server that ignores ranges and
 * always disconnects would be retried forever. */
static kd_status complete_file(partial_file *partial, const kd_request *request, kd_error *error) {
    if (partial->size > partial->expected_size)
        KD_CHECK(truncate_file(partial, error));
    size_t max_size = 0;
    for (int retry_count = 0; partial->size != partial->expected_size;) {
        kd_response response;
        size_t initial_size = partial->size;
        KD_CHECK(request_remainder(&response, partial, request, error));
        if (response.outcome == KD_HTTP_SUCCEEDED)
            break;
        if (response.outcome == KD_HTTP_RANGE_REJECTED && initial_size > 0) {
            KD_CHECK(truncate_file(partial, error));
            continue;
        }
        bool has_progressed = partial->size > kd_max(max_size, initial_size);
        if (has_progressed) {
            max_size = partial->size;
            retry_count = 0;
        }
        if (!kd_should_retry(&response, retry_count))
            return kd_http_report_failure(request, &response, error);
        if (!has_progressed)
            KD_CHECK(kd_wait_before_retry(request, &response, retry_count++, error));
    }
    return KD_OK;
}

kd_status kd_download_file(const char *partial_path, size_t size, const kd_request *request, kd_error *error) {
    [[gnu::cleanup(kd_arena_free)]] kd_arena arena = {};
    partial_file partial = {.path = partial_path, .expected_size = size};
    if (size == KD_UNKNOWN_SIZE)
        partial.version_path = kd_arena_format(&arena, "%s.version", partial_path);
    KD_CHECK(KD_ARENA_STATUS(&arena, error));
    partial.file = fopen(partial_path, "abe");
    if (!partial.file)
        return KD_FAIL_SYSTEM(error, errno, "write", partial_path);
    partial.size = (size_t)ftello(partial.file);
    kd_status status = complete_file(&partial, request, error);
    if (status == KD_OK && (fflush(partial.file) != 0 || fsync(fileno(partial.file)) != 0))
        status = KD_FAIL_SYSTEM(error, errno, "write", partial_path);
    fclose(partial.file);
    if (status == KD_OK && partial.version_path)
        unlink(partial.version_path);
    return status;
}

#include "net/hub_api.h"

#include "formats/digest.h"
#include "formats/file.h"
#include "net/download.h"
#include "net/retry.h"

#include <unistd.h>

enum { UNAUTHORIZED = 401, FORBIDDEN = 403, NOT_FOUND = 404 };

bool kd_is_hash(const char *text, size_t digit_count) {
    return text && strlen(text) == digit_count && strspn(text, "0123456789abcdef") == digit_count;
}

size_t kd_measure_safe_name(const char *name) {
    return *name == '.' ? 0 : strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-");
}

static kd_status make_request(kd_request *out, kd_source *source, const char *file_name, long timeout_seconds,
                              kd_error *error) {
    const char *revision = kd_escape_url_component(&source->arena, source->revision);
    KD_CHECK(KD_ALLOCATED(revision, error));
    const char *url = kd_arena_format(&source->arena, "%s/%s/resolve/%s/%s", source->settings.endpoint,
                                      source->repository, revision, file_name);
    *out = (kd_request){url, source->settings.token, timeout_seconds, source->context};
    return KD_ALLOCATED(url, error);
}

static bool has_error_code(const kd_response *response, const char *error_code) {
    return kd_are_strings_equal(kd_http_find_header(response, "x-error-code"), kd_view_string(error_code));
}

kd_status kd_hub_report_missing_model(const kd_source *source, long code, kd_error *error) {
    return KD_FAIL(error, KD_ERROR_INPUT,
                   "%s: there is no such directory, and the Hub has no such model (HTTP %ld). Check the name; a "
                   "private or gated model needs HF_TOKEN.",
                   source->name, code);
}

/* Describes HTTP 401, 403 or 404. The Hub sends 401 only to a client that has no valid token. */
static kd_status report_refusal(const kd_source *source, const kd_response *response, kd_error *error) {
    const kd_hub_settings *settings = &source->settings;
    bool is_token_rejected = settings->token && response->code == UNAUTHORIZED;
    if (has_error_code(response, "RevisionNotFound"))
        kd_error_set(error, "%s: the model has no revision \"%s\". A revision is a branch, a tag or a commit.",
                     source->name, source->revision);
    else if (has_error_code(response, "GatedRepo"))
        kd_error_set(error,
                     "%s: the model is gated. Accept its terms at %s/%s, and set HF_TOKEN to a token of that account.",
                     source->name, settings->endpoint, source->repository);
    else if (has_error_code(response, "RepoNotFound") || !(is_token_rejected || response->code == FORBIDDEN))
        (void)kd_hub_report_missing_model(source, response->code, error);
    else
        kd_error_set(error, "%s: %s denied access (HTTP %ld).", source->name, settings->endpoint, response->code);
    if (is_token_rejected)
        kd_error_append(error,
                        "\nThe token in %s is invalid or has expired. Replace it, or remove it for a public model.",
                        settings->token_source);
    else if (settings->token && response->code == FORBIDDEN)
        kd_error_append(error, "\nThe token in %s has no permission to read the model.", settings->token_source);
    kd_string_view message = kd_http_find_header(response, "x-error-message");
    if (message.length > 0)
        kd_error_append(error, "\nThe Hub's message is: %.*s", (int)kd_min(message.length, 300), message.start);
    return KD_ERROR_INPUT;
}

static const char *copy_header(kd_arena *arena, const kd_response *response, const char *name) {
    kd_string_view value = kd_http_find_header(response, name);
    return kd_arena_format(arena, "%.*s", (int)value.length, value.start);
}

/* Returns the ETag of the file, without quotes or a W/ prefix. */
static const char *read_etag(kd_arena *arena, const kd_response *response) {
    kd_string_view value = kd_http_find_header(response, "x-linked-etag");
    if (value.length == 0)
        value = kd_http_find_header(response, "etag");
    const char *start = value.start + (kd_starts_with(value, "W/") ? 2 : 0);
    start += *start == '"';
    return kd_arena_format(arena, "%.*s", (int)strcspn(start, "\"\r\n"), start);
}

static size_t read_file_size(const kd_response *response) {
    kd_string_view value = kd_http_find_header(response, "x-linked-size");
    if (value.length == 0 && response->code / 100 == 2)
        value = kd_http_find_header(response, "content-length");
    return value.length > 0 ? (size_t)strtoull(value.start, nullptr, 10) : KD_UNKNOWN_SIZE;
}

static kd_status parse_metadata(kd_hub_file *out, kd_source *source, const kd_request *request,
                                const kd_response *response, kd_error *error) {
    const char *commit = copy_header(&source->arena, response, "x-repo-commit");
    const char *etag = read_etag(&source->arena, response);
    KD_CHECK(KD_ALLOCATED(commit && etag, error));
    *out = (kd_hub_file){.commit = kd_is_hash(commit, KD_SHA1_DIGIT_COUNT) ? commit : nullptr};
    if (out->commit && source->directory && strcmp(commit, source->revision) != 0)
        return KD_FAIL(error, KD_ERROR_SYSTEM, "%s: the response is from another commit, %s; check HF_ENDPOINT=%s",
                       request->url, commit, source->settings.endpoint);
    if (response->code == NOT_FOUND)
        return KD_OK;
    if (!out->commit || !*etag || etag[kd_measure_safe_name(etag)])
        return KD_FAIL(error, KD_ERROR_SYSTEM,
                       "%s: the HTTP response has no valid commit or ETag header; check HF_ENDPOINT=%s", request->url,
                       source->settings.endpoint);
    out->etag = etag;
    out->size = read_file_size(response);
    return KD_OK;
}

kd_status kd_hub_query_file(kd_hub_file *out, kd_source *source, const char *file_name, bool is_required,
                            kd_error *error) {
    kd_request request;
    kd_response response;
    KD_CHECK(make_request(&request, source, file_name, source->settings.head_timeout_seconds, error));
    for (int retry_count = 0;; retry_count++) {
        KD_CHECK(kd_http_send(&response, &request, nullptr, error));
        if (!kd_should_retry(&response, retry_count) || (!is_required && response.outcome == KD_HTTP_UNREACHABLE))
            break;
        KD_CHECK(kd_wait_before_retry(&request, &response, retry_count, error));
    }
    bool is_file_missing =
        response.code == NOT_FOUND && (has_error_code(&response, "EntryNotFound") || has_error_code(&response, ""));
    if (response.outcome == KD_HTTP_SUCCEEDED || is_file_missing)
        return parse_metadata(out, source, &request, &response, error);
    if (response.code == UNAUTHORIZED || response.code == FORBIDDEN || response.code == NOT_FOUND)
        return report_refusal(source, &response, error);
    return kd_http_report_failure(&request, &response, error);
}

/* The Hub's ETag is the SHA-256 of a large file, or the git blob hash of a small one. A mismatch removes the file. */
static kd_status verify_checksum(const char *path, const char *etag, const char *url, kd_error *error) {
    bool is_sha256 = kd_is_hash(etag, KD_SHA256_DIGIT_COUNT);
    if (!is_sha256 && !kd_is_hash(etag, KD_SHA1_DIGIT_COUNT))
        return KD_OK;
    [[gnu::cleanup(kd_release_mapping)]] kd_string_view contents = {};
    KD_CHECK(kd_file_map(&contents, path, error));
    kd_hash hash = is_sha256 ? kd_compute_sha256(contents) : kd_compute_git_hash(contents);
    if (strcmp(hash.digits, etag) == 0)
        return KD_OK;
    unlink(path);
    return KD_FAIL(error, KD_ERROR_SYSTEM, "%s: the download does not match its checksum, and was discarded; try again",
                   url);
}

kd_status kd_hub_download_file(const char *partial_path, kd_source *source, const char *file_name,
                               const kd_hub_file *file, kd_error *error) {
    kd_request request;
    KD_CHECK(make_request(&request, source, file_name, source->settings.download_timeout_seconds, error));
    KD_CHECK(kd_download_file(partial_path, file->size, &request, error));
    return verify_checksum(partial_path, file->etag, request.url, error);
}

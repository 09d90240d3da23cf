#include "net/http.h"

#include "core/context.h"
#include "formats/file.h"

#include <curl/curl.h>
#include <strings.h>

static constexpr long MAX_REDIRECT_COUNT = 20;

typedef struct http_transfer {
    kd_response *response;
    const kd_body_sink *sink;
    bool has_stopped_at_redirect;
} http_transfer;

kd_string_view kd_http_find_header(const kd_response *response, const char *name) {
    size_t name_length = strlen(name);
    for (kd_string_view remaining = kd_view_string(response->headers); remaining.length > 0;) {
        kd_string_view line = kd_take_line(&remaining, '\n');
        if (strncasecmp(line.start, name, name_length) == 0 && line.start[name_length] == ':')
            return kd_trim_string((kd_string_view){line.start + name_length + 1, line.length - name_length - 1});
    }
    return kd_view_string("");
}

static bool describes_linked_file(const kd_response *response) {
    return kd_http_find_header(response, "location").length > 0 &&
           (kd_http_find_header(response, "x-linked-etag").length > 0 ||
            kd_http_find_header(response, "x-linked-size").length > 0);
}

static size_t receive_header(const char *bytes, size_t, size_t byte_count, void *state) {
    http_transfer *transfer = state;
    char *headers = transfer->response->headers;
    kd_string_view line = {bytes, byte_count};
    size_t length = kd_starts_with(line, "HTTP/") ? 0 : strlen(headers); /* a status line begins another response */
    if (length + byte_count < sizeof transfer->response->headers) {
        memcpy(headers + length, bytes, byte_count);
        headers[length + byte_count] = '\0';
    }
    bool is_last_line = kd_trim_string(line).length == 0;
    transfer->has_stopped_at_redirect = is_last_line && !transfer->sink && describes_linked_file(transfer->response);
    return transfer->has_stopped_at_redirect ? 0 : byte_count;
}

static size_t receive_body(const char *bytes, size_t, size_t byte_count, void *state) {
    const http_transfer *transfer = state;
    const kd_body_sink *sink = transfer->sink;
    return !sink || sink->write(sink->state, transfer->response, (kd_string_view){bytes, byte_count}) ? byte_count : 0;
}

/* Trusts the certificates of every variable that is set. libcurl itself reads none of them. */
static kd_status configure_certificates(CURL *curl, kd_error *error) {
    static const char *const variables[] = {"SSL_CERT_FILE", "CURL_CA_BUNDLE"};
    [[gnu::cleanup(kd_arena_free)]] kd_arena arena = {};
    char *bundle = nullptr;
    for (size_t i = 0; i < KD_LENGTH(variables); i++) {
        const char *path = getenv(variables[i]);
        if (!path || !*path)
            continue;
        [[gnu::cleanup(kd_release_mapping)]] kd_string_view contents = {};
        kd_status status = kd_file_map(&contents, path, error);
        if (status != KD_OK) {
            kd_error_prepend(error, "%s=", variables[i]);
            return status;
        }
        bundle = kd_arena_format(&arena, "%s%.*s\n", bundle ? bundle : "", (int)contents.length, contents.start);
        KD_CHECK(KD_ALLOCATED(bundle, error));
    }
    if (bundle) {
        struct curl_blob blob = {bundle, strlen(bundle), CURL_BLOB_COPY};
        curl_easy_setopt(curl, CURLOPT_CAINFO_BLOB, &blob);
    }
    const char *directory = getenv("SSL_CERT_DIR");
    if (directory && *directory)
        curl_easy_setopt(curl, CURLOPT_CAPATH, directory);
    return KD_OK;
}

static void configure_request(CURL *curl, const kd_request *request, http_transfer *transfer) {
    static_assert(sizeof transfer->response->failure_reason >= CURL_ERROR_SIZE);
    curl_easy_setopt(curl, CURLOPT_URL, request->url);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "kindred/" KD_VERSION);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, transfer->response->failure_reason);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_QUICK_EXIT, 1L); /* cancellation does not wait for a DNS lookup */
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, request->timeout_seconds);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, request->timeout_seconds);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, receive_header);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, transfer);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, receive_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, transfer);
    curl_easy_setopt(curl, CURLOPT_NOBODY, (long)!transfer->sink);
    curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
    curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(curl, CURLOPT_MAXREDIRS, MAX_REDIRECT_COUNT);
    curl_easy_setopt(curl, CURLOPT_RESUME_FROM_LARGE, (curl_off_t)(transfer->sink ? transfer->sink->offset : 0));
    if (request->token) { /* libcurl omits it when a redirect changes the scheme, the host or the port */
        curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
        curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, request->token);
    }
}

static kd_progress get_progress(CURL *curl, const kd_body_sink *sink) {
    curl_off_t received_size = 0, body_size = 0;
    curl_easy_getinfo(curl, CURLINFO_SIZE_DOWNLOAD_T, &received_size);
    curl_easy_getinfo(curl, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &body_size);
    size_t offset = sink ? sink->offset : 0;
    size_t total_size = offset + (size_t)(body_size > received_size ? body_size : received_size);
    return (kd_progress){"downloading", "kB", (offset + (size_t)received_size) / 1000, total_size / 1000 + 1};
}

/* Replaces curl_easy_perform(), which polls for cancellation only once a second on an idle connection. */
static kd_status run_transfer(CURLcode *result, CURL *curl, const kd_body_sink *sink, const kd_context *context,
                              kd_error *error) {
    CURLM *multi = curl_multi_init();
    kd_status status = KD_ALLOCATED(multi && curl_multi_add_handle(multi, curl) == CURLM_OK, error);
    for (int running_count = 1; status == KD_OK && running_count > 0;) {
        bool has_advanced = curl_multi_poll(multi, nullptr, 0, KD_POLL_MILLISECONDS, nullptr) == CURLM_OK &&
                            curl_multi_perform(multi, &running_count) == CURLM_OK;
        status = has_advanced ? kd_report_progress(context, get_progress(curl, sink), error) : KD_NO_MEMORY(error);
    }
    if (status == KD_OK)
        *result = curl_multi_info_read(multi, &(int){0})->data.result;
    curl_multi_remove_handle(multi, curl);
    curl_multi_cleanup(multi);
    return status;
}

static kd_http_outcome classify_result(CURLcode result, long code) {
    enum { REQUEST_TIMEOUT = 408, RANGE_NOT_SATISFIABLE = 416, TOO_MANY_REQUESTS = 429 };
    if (result == CURLE_RANGE_ERROR || code == RANGE_NOT_SATISFIABLE)
        return KD_HTTP_RANGE_REJECTED;
    if (code == REQUEST_TIMEOUT || code == TOO_MANY_REQUESTS || code >= 500)
        return KD_HTTP_TRANSIENT_FAILURE;
    switch (result) {
    case CURLE_OK:
        return KD_HTTP_SUCCEEDED;
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_RESOLVE_PROXY:
    case CURLE_COULDNT_CONNECT:
    case CURLE_OPERATION_TIMEDOUT:
    case CURLE_SSL_CONNECT_ERROR:
        return KD_HTTP_UNREACHABLE;
    case CURLE_GOT_NOTHING:
    case CURLE_PARTIAL_FILE:
    case CURLE_SEND_ERROR:
    case CURLE_RECV_ERROR:
    case CURLE_HTTP2:
    case CURLE_HTTP2_STREAM:
        return KD_HTTP_TRANSIENT_FAILURE;
    default:
        return KD_HTTP_PERMANENT_FAILURE;
    }
}

static void record_result(kd_response *response, CURLcode result) {
    char *reason = response->failure_reason;
    response->outcome = classify_result(result, response->code);
    if (response->code >= 400)
        snprintf(reason, sizeof response->failure_reason, "HTTP %ld", response->code);
    else if (!*reason)
        snprintf(reason, sizeof response->failure_reason, "%s", curl_easy_strerror(result));
    if (result == CURLE_PEER_FAILED_VERIFICATION)
        snprintf(reason + strlen(reason), sizeof response->failure_reason - strlen(reason),
                 "; SSL_CERT_FILE sets the trusted certificates");
}

kd_status kd_http_send(kd_response *out, const kd_request *request, const kd_body_sink *sink, kd_error *error) {
    kd_status status;
    CURLcode result = CURLE_OK;
    http_transfer transfer = {.response = out, .sink = sink};
    *out = (kd_response){};
    CURL *curl = curl_easy_init();
    KD_TRY(KD_ALLOCATED(curl, error));
    configure_request(curl, request, &transfer);
    KD_TRY(configure_certificates(curl, error));
    KD_TRY(run_transfer(&result, curl, sink, request->context, error));
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &out->code);
    record_result(out, transfer.has_stopped_at_redirect ? CURLE_OK : result);
done:
    curl_easy_cleanup(curl);
    return status;
}

kd_status kd_http_report_failure(const kd_request *request, const kd_response *response, kd_error *error) {
    return KD_FAIL(error, KD_ERROR_SYSTEM, "cannot download %s: %s", request->url, response->failure_reason);
}

const char *kd_escape_url_component(kd_arena *arena, const char *text) {
    char *escaped = curl_easy_escape(nullptr, text, 0);
    const char *copy = kd_arena_adopt(arena, escaped ? strdup(escaped) : nullptr);
    curl_free(escaped);
    return copy;
}

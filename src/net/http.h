/* One HTTP request through libcurl. */
#ifndef KD_NET_HTTP_H
#define KD_NET_HTTP_H

#include "core/memory.h"
#include "core/string_view.h"

/* The longest time between two calls of the progress callback while a request or a delay blocks. */
constexpr int KD_POLL_MILLISECONDS = 100;

typedef struct kd_request {
    const char *url;
    const char *token;    /* a bearer token, or NULL; it is sent only to the scheme, host and port of `url` */
    long timeout_seconds; /* for connecting, and for a transfer that receives no data */
    const kd_context *context;
} kd_request;

typedef enum kd_http_outcome {
    KD_HTTP_SUCCEEDED,
    KD_HTTP_TRANSIENT_FAILURE, /* a broken connection, or HTTP 408, 429 or 5xx */
    KD_HTTP_UNREACHABLE,       /* a failure to connect, or a timeout */
    KD_HTTP_RANGE_REJECTED,
    KD_HTTP_PERMANENT_FAILURE
} kd_http_outcome;

/* The last response of a chain of redirects. */
typedef struct kd_response {
    kd_http_outcome outcome;
    long code; /* the HTTP status, or 0 if there was no response */
    char failure_reason[256];
    char headers[16384];
} kd_response;

/* The receiver of a GET request's body. */
typedef struct kd_body_sink {
    size_t offset;                                                           /* of the first byte to request */
    bool (*write)(void *state, const kd_response *response, kd_string_view); /* false aborts the request */
    void *state;
} kd_body_sink;

/* Sends `request` once, and follows redirects. A network or HTTP failure is reported in out->outcome, not the status.
 *
 * sink: NULL sends a HEAD request, which stops at a redirect that describes its target with an X-Linked header. */
kd_status kd_http_send(kd_response *out, const kd_request *request, const kd_body_sink *sink, kd_error *error);

/* Returns the value of the header `name`, which is empty if the header is absent. It points into `response`. */
kd_string_view kd_http_find_header(const kd_response *response, const char *name);

/* Sets `error` to the failure of `response`, and returns KD_ERROR_SYSTEM. */
kd_status kd_http_report_failure(const kd_request *request, const kd_response *response, kd_error *error);

/* Returns `text` percent-encoded as one component of a URL's path, or NULL when out of memory. `arena` owns it. */
const char *kd_escape_url_component(kd_arena *arena, const char *text);

#endif

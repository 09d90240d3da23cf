#include "net/retry.h"

#include "core/context.h"

#include <curl/curl.h>
#include <math.h>
#include <omp.h>
#include <time.h>

static constexpr int MAX_RETRY_COUNT = 5;
static constexpr double MAX_BACKOFF_SECONDS = 8;

bool kd_should_retry(const kd_response *response, int retry_count) {
    return retry_count < MAX_RETRY_COUNT &&
           (response->outcome == KD_HTTP_TRANSIENT_FAILURE || response->outcome == KD_HTTP_UNREACHABLE);
}

/* Returns the seconds until an exhausted quota resets, from a header such as `RateLimit: "api";r=0;t=55`, or -1. */
static double parse_rate_limit(const kd_response *response) {
    kd_string_view value = kd_http_find_header(response, "ratelimit");
    char text[256];
    snprintf(text, sizeof text, "%.*s", (int)value.length, value.start);
    const char *remaining = strstr(text, "r=0");
    const char *reset = remaining ? strstr(remaining, "t=") : nullptr;
    return response->code == 429 && reset ? (double)strtol(reset + 2, nullptr, 10) : -1;
}

/* Returns the delay of a Retry-After header that has a number of seconds or a future date, or -1. */
static double parse_retry_after(const kd_response *response) {
    kd_string_view value = kd_http_find_header(response, "retry-after");
    char text[64];
    snprintf(text, sizeof text, "%.*s", (int)value.length, value.start);
    size_t seconds;
    if (kd_parse_index(&seconds, text))
        return (double)seconds;
    double delay = difftime(curl_getdate(text, nullptr), time(nullptr));
    return delay > 0 ? delay : -1;
}

kd_status kd_wait_before_retry(const kd_request *request, const kd_response *response, int retry_count,
                               kd_error *error) {
    double delay = parse_rate_limit(response);
    if (delay < 0)
        delay = parse_retry_after(response);
    if (delay < 0)
        delay = fmin(1 << retry_count, MAX_BACKOFF_SECONDS);
    kd_emit_warning(request->context, "%s: %s; retry %d of %d in %.0f s", request->url, response->failure_reason,
                    retry_count + 1, MAX_RETRY_COUNT, delay);
    for (double deadline = omp_get_wtime() + delay; omp_get_wtime() < deadline;)
        KD_CHECK(kd_sleep_and_poll(request->context, "waiting to retry a download", error));
    return KD_OK;
}

kd_status kd_sleep_and_poll(const kd_context *context, const char *stage, kd_error *error) {
    nanosleep(&(struct timespec){.tv_nsec = KD_POLL_MILLISECONDS * 1000000L}, nullptr);
    return kd_report_progress(context, (kd_progress){stage, "s", 0, 1}, error);
}

/* When and after what delay a failed request is repeated. The limits are those of huggingface_hub. */
#ifndef KD_NET_RETRY_H
#define KD_NET_RETRY_H

#include "net/http.h"

/* Returns whether to repeat a request that gave `response`, after `retry_count` retries without progress. */
bool kd_should_retry(const kd_response *response, int retry_count);

/* Waits for the delay that `response` specifies, or else for an exponential backoff. Emits a warning with the cause. */
kd_status kd_wait_before_retry(const kd_request *request, const kd_response *response, int retry_count,
                               kd_error *error);

/* Sleeps for KD_POLL_MILLISECONDS, and then returns KD_CANCELLED if the progress callback requests it. */
kd_status kd_sleep_and_poll(const kd_context *context, const char *stage, kd_error *error);

#endif

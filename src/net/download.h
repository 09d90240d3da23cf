/* Resumable downloads. */
#ifndef KD_NET_DOWNLOAD_H
#define KD_NET_DOWNLOAD_H

#include "net/http.h"

#define KD_UNKNOWN_SIZE SIZE_MAX

/* Downloads to `partial_path` until it has `size` bytes, resuming from its current length. Transient failures are
 * retried, and a final failure keeps the received bytes. With KD_UNKNOWN_SIZE, PARTIAL_PATH.version stores the ETag or
 * modification time of an incomplete download, which restarts if that has changed. */
kd_status kd_download_file(const char *partial_path, size_t size, const kd_request *request, kd_error *error);

#endif

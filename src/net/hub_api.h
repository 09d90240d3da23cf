/* The Hub's HTTP interface: the URL and the metadata of a model's file, and the meaning of its errors. */
#ifndef KD_NET_HUB_API_H
#define KD_NET_HUB_API_H

#include "net/hub.h"

enum { KD_SHA1_DIGIT_COUNT = 40, KD_SHA256_DIGIT_COUNT = 64 };

/* Names come from users and servers, so each component of a path in the cache must pass one of these two functions. */
bool kd_is_hash(const char *text, size_t digit_count);
size_t kd_measure_safe_name(const char *name);

typedef struct kd_hub_file {
    const char *commit; /* NULL only if the file does not exist and the server names no commit */
    const char *etag;   /* NULL if the model has no such file */
    size_t size;        /* or KD_UNKNOWN_SIZE */
} kd_hub_file;

/* Requests the metadata of `file_name` at source->revision. source->arena owns the strings.
 *
 * is_required: false fails without retries if the Hub is unreachable. */
kd_status kd_hub_query_file(kd_hub_file *out, kd_source *source, const char *file_name, bool is_required,
                            kd_error *error);

/* Downloads `file_name` at source->revision to `partial_path`, and verifies it if file->etag is a hash. */
kd_status kd_hub_download_file(const char *partial_path, kd_source *source, const char *file_name,
                               const kd_hub_file *file, kd_error *error);

/* Reports that the Hub has no model source->name, after a response with the HTTP status `code`. */
kd_status kd_hub_report_missing_model(const kd_source *source, long code, kd_error *error);

#endif

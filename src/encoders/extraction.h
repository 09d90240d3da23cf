/* The result of an extraction: a journal of features, and the journal row of each id. */
#ifndef KD_ENCODERS_EXTRACTION_H
#define KD_ENCODERS_EXTRACTION_H

#include "core/communicator.h"
#include "encoders/images.h"
#include "encoders/transparency.h"
#include "formats/journal.h"
#include "formats/json.h"

/* A row of the journal has the features of every tap, and then the bytes of a kd_transparency. */
constexpr size_t KD_TRANSPARENCY_WIDTH = sizeof(kd_transparency) / sizeof(float);

struct kd_extraction {
    kd_arena arena;
    kd_team *communicator;
    kd_journal journal; /* empty except on rank 0 */
    kd_origin *origins;
    size_t tap_count, offsets[KD_MAX_TAPS + 1]; /* of each tap's features in a row of the journal */
    kd_ids *ids;
    uint32_t *rows; /* the journal row of each file during extraction, and of each id afterwards */
    json_t *skipped;
    size_t hidden_file_count, other_file_count, resumed_count;
    double seconds, flop;
    const char *precision;
};

/* Like kd_extraction_save(), with progress and cancellation. `context` may be NULL. */
kd_status kd_extraction_write(const kd_extraction *extraction, size_t tap, const char *path, const kd_context *context,
                              kd_error *error);

/* Returns the journal key of `file` with these `contents`. */
uint64_t kd_compute_image_key(const kd_image_file *file, kd_string_view contents);

/* Sets the journal row of each of `images` whose current contents the journal has, and KD_NONE for the others. */
kd_status kd_extraction_find_rows(kd_extraction *extraction, const kd_images *images, const kd_context *context,
                                  kd_error *error);

/* Warns about the recorded `images` whose content was lost with their alpha channel. Call it only on rank 0. */
kd_status kd_extraction_check_transparency(const kd_extraction *extraction, const kd_images *images, bool plain_pixels,
                                           const kd_context *context, kd_error *error);

#endif

/* The interface between feature extraction and the architectures that implement an encoder. */
#ifndef KD_ENCODERS_ENCODER_H
#define KD_ENCODERS_ENCODER_H

#include "compute/device.h"
#include "encoders/bitmap.h"
#include "net/hub.h"

#include <kindred/vision.h>

/* One thread's buffers for running an encoder. Several sessions may share an encoder. This is the first member of every
 * architecture's session. */
typedef struct kd_encoder_session {
    const kd_device *device; /* runs the session's operations, and counts their FLOP */
} kd_encoder_session;

/* What each architecture implements. Every tap is resolved: see kd_encoder_origin(). */
typedef struct kd_encoder_ops {
    /* Returns the width of the features of `tap`, or 0 if the encoder does not have that output. */
    size_t (*get_tap_width)(const kd_encoder *encoder, kd_tap tap);

    /* Returns the number of images that each of `thread_count` sessions should run at a time. */
    size_t (*get_batch_size)(const kd_encoder *encoder, size_t thread_count);

    /* Returns a hash of the weights and of every setting that affects the features. It identifies a checkpoint. */
    uint64_t (*hash_settings)(const kd_encoder *encoder, bool plain_pixels);

    /* Creates a session for up to `batch_size` images, which uses the current OpenMP thread count. Only the calling
     * thread may use it. Sets `*out` only on success. */
    kd_status (*open_session)(kd_encoder_session **out, const kd_encoder *encoder, size_t batch_size, kd_error *error);

    /* Preprocesses `image` into position `index` of the session's batch. */
    kd_status (*set_image)(kd_encoder_session *session, size_t index, const kd_bitmap *image, kd_error *error);

    /* Encodes the first `image_count` images of the batch into out: [image_count, the sum of the taps' widths]. */
    kd_status (*run_batch)(float *out, kd_encoder_session *session, size_t image_count, const kd_tap *taps,
                           size_t tap_count, kd_error *error);

    void (*close_session)(kd_encoder_session *session);
    void (*free_encoder)(kd_encoder *encoder);
} kd_encoder_ops;

/* The first member of every architecture's encoder. */
struct kd_encoder {
    const kd_encoder_ops *ops;
    size_t layer_count;
    kd_type weight_type;
    bool has_class_token, head_needs_class_token;
    kd_origin origin; /* the architecture sets the two hashes; kd_encoder_open() sets the name and the default tap */
};

/* What an architecture loads an encoder from. */
typedef struct kd_encoder_request {
    kd_source *source;
    const char *preset_name; /* the short name of one of the paper's encoders, or nullptr */
    kd_precision precision;
} kd_encoder_request;

/* Returns whether `name` is the short name of one of the paper's encoders. */
bool kd_is_encoder_preset(const char *name);

/* Returns the Hub name for such a short name, and any other `name` unchanged. */
const char *kd_expand_encoder_preset(const char *name);

/* Every encoder has one of these files. */
#define KD_ENCODER_CONFIG_FILE_NAMES "open_clip_config.json|config.json"

#endif

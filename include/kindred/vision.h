/* Feature extraction from image files. docs/images.md lists the encoders and formats.
 *
 * A function that returns kd_status sets its outputs only on success. On failure it describes the cause in `error`,
 * which may be NULL. */
#ifndef KINDRED_VISION_H
#define KINDRED_VISION_H

#include <kindred/tasks.h>

#define KD_DEFAULT_ENCODER "facebook/dinov2-small"

typedef struct kd_images kd_images;   /* a list of image files, in the order of their ids */
typedef struct kd_encoder kd_encoder; /* a pretrained network with frozen weights */
typedef struct kd_extraction kd_extraction;

/* Returns whether `path` is a directory, or a file with the extension or the contents of an image. */
KD_API bool kd_holds_images(const char *path);

/* Lists image files, searching directories recursively. Hidden files and other files are counted in a warning.
 * Finding no image is KD_ERROR_INPUT.
 *
 * out:          receives the list; free it with kd_images_free().
 * paths:        `path_count` files and directories.
 * ids_as_given: if true, an id is the file's path as it was found; otherwise it is relative to the deepest directory
 *               that contains all of `paths`.
 * context:      the callbacks. */
KD_API kd_status kd_images_find(kd_images **out, const char *const *paths, size_t path_count, bool ids_as_given,
                                const kd_context *context, kd_error *error);

/* Returns the number of files in `images`. */
KD_API size_t kd_images_count(const kd_images *images);

/* Frees `images`, which may be NULL. */
KD_API void kd_images_free(kd_images *images);

/* Loads a pretrained encoder.
 *
 * out:       receives the encoder; free it with kd_encoder_free().
 * name:      clip, dinov3, siglip2 or mae; a directory; or a Hub name, which is downloaded unless it is cached.
 * precision: the type of the matrix products. KD_PRECISION_INT8 requires the CPU.
 * context:   the threads, device and callbacks. */
KD_API kd_status kd_encoder_open(kd_encoder **out, const char *name, kd_precision precision, const kd_context *context,
                                 kd_error *error);

/* Resolves `tap` for `encoder`. Fails if the encoder lacks that layer or pooling.
 *
 * origin: receives the origin of the tap's features, with the automatic values resolved.
 * width:  receives their width. */
KD_API kd_status kd_encoder_origin(kd_origin *origin, size_t *width, const kd_encoder *encoder, kd_tap tap,
                                   kd_error *error);

/* Frees `encoder`, which may be NULL. */
KD_API void kd_encoder_free(kd_encoder *encoder);

enum { KD_MAX_TAPS = 64 };

typedef struct kd_extract_options {
    const kd_tap *taps;
    size_t tap_count;
    bool plain_pixels; /* as Pillow's convert("RGB") gives them: no rotation, and transparency ignored */
    bool skip_bad;     /* skip images that cannot be read, with a warning for each */
    size_t batch;      /* images that a thread encodes at a time; 0 selects a default */

    /* A file that accumulates the results, or NULL to keep them in memory. A later call resumes from it, and encodes
     * only new or changed images. The caller removes it after saving the result. */
    const char *checkpoint;
} kd_extract_options;

/* Encodes every image with `encoder`. With several ranks, all must call it.
 *
 * out:     receives the features of every tap; free them with kd_extraction_free().
 * images:  from kd_images_find(). An unreadable one fails the call unless options->skip_bad is set.
 * options: must have 1 to KD_MAX_TAPS taps.
 * context: the threads, ranks and callbacks. */
KD_API kd_status kd_extract(kd_extraction **out, const kd_encoder *encoder, const kd_images *images,
                            const kd_extract_options *options, const kd_context *context, kd_error *error);

/* Copies the features of one tap from `extraction`. With several ranks, all must call it.
 *
 * out:  receives the features; free them with kd_features_free().
 * tap:  an index into the `taps` of the extraction's options.
 * name: identifies the features in error messages. */
KD_API kd_status kd_extraction_features(kd_features **out, const kd_extraction *extraction, size_t tap,
                                        const char *name, kd_error *error);

/* Writes the features of one tap of `extraction` to `path`, as kd_features_save() would. Only rank 0 may call it.
 *
 * tap: an index into the `taps` of the extraction's options. */
KD_API kd_status kd_extraction_save(const kd_extraction *extraction, size_t tap, const char *path, kd_error *error);

/* Describes the image counts, the cost and the skipped files of `extraction`.
 *
 * json: receives a JSON object as a string; free it with free(). */
KD_API kd_status kd_extraction_describe(char **json, const kd_extraction *extraction, kd_error *error);

/* Frees `extraction`, which may be NULL. Its checkpoint file remains. */
KD_API void kd_extraction_free(kd_extraction *extraction);

#endif

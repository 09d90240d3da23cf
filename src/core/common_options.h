/* Options that several commands share. */
#ifndef KD_CORE_COMMON_OPTIONS_H
#define KD_CORE_COMMON_OPTIONS_H

#include "core/options.h"

// clang-format off
#define KD_ITEMS_OPTION KD_OPTION(IDS, "items", "FILE", "ids, one a line, for the rows of whatever has none")
#define KD_ALLOW_MISMATCH_OPTION \
    KD_SWITCH_OPTION("allow-mismatch", "only warn about features unlike those that the model was trained on")
#define KD_REPORT_OPTION \
    KD_OPTION(TEXT, "report", "PAGE", "also write an .html report, with its figures in a directory next to it")
#define KD_DATA_OPTION KD_OPTION(TEXT, "data", "DIR", "where the data sets are (default ~/.cache/kindred)")
#define KD_RESUME_OPTION KD_SWITCH_OPTION("resume", "resume from OUTPUT.checkpoint, which an interrupted run leaves")
#define KD_CHECKPOINT_OPTION KD_NUMBER_OPTION("checkpoint-every", "seconds between checkpoints (default 60)")
#define KD_DEVICE_OPTION \
    KD_CHOICE_OPTION("device", "cpu|cuda", \
                     "where networks run (default cpu). cuda has been compiled, but never run on a GPU")
#define KD_PRECISION_OPTION \
    KD_CHOICE_OPTION("precision", "auto|f32|bf16", "type of the products (default: bf16 where the processor has it)")
#define KD_ENCODER_PRECISION_OPTION \
    KD_CHOICE_OPTION("precision", "auto|f32|bf16|int8", "of the encoder (default: bf16 where the processor has it)")
#define KD_PIXEL_OPTIONS \
    KD_SWITCH_OPTION("plain-pixels", "take pixels as Pillow's convert(\"RGB\") does: unrotated, transparency ignored"), \
    KD_SWITCH_OPTION("skip-bad", "leave out, and list, the images that cannot be read")
#define KD_IMAGE_OPTIONS \
    KD_OPTION(TEXT, "encoder", "NAME", "for images: clip, dinov3, siglip2, mae, a Hub name or a directory"), \
    KD_CHOICE_OPTION("pool", "cls|mean|head", "for images: the class token, the patch mean or the model's own head"), \
    KD_COUNT_OPTION("layer", "for images: read block N, from 0 (default: after the final norm)"), \
    KD_PIXEL_OPTIONS, \
    KD_DEVICE_OPTION
// clang-format on

/* The names of KD_IMAGE_OPTIONS, for kd_find_choice(). */
#define KD_IMAGE_OPTION_NAMES "encoder|pool|layer|plain-pixels|skip-bad|device"

#endif

/* The SAE's options, which `sae train` and `train` share. */
#ifndef KD_COMMANDS_SAE_OPTIONS_H
#define KD_COMMANDS_SAE_OPTIONS_H

#include "commands/call.h"

#define KD_LATENTS_OPTION KD_COUNT_OPTION("latents", "the SAE's latents (default: one for 16 images, up to 512)")
#define KD_ACTIVE_OPTION                                                                                               \
    KD_COUNT_OPTION("active", "latents that are active in each image (default 16; fewer for few images)")
#define KD_EPOCHS_OPTION KD_COUNT_OPTION("epochs", "the SAE's passes over the images (default 40; more for few images)")
#define KD_KEEP_ALL_ROWS_OPTION KD_SWITCH_OPTION("keep-all-rows", "train on outliers and duplicates too")

static inline kd_sae_options kd_parse_sae_options(kd_option_list options) {
    kd_sae_options defaults = kd_sae_defaults();
    return (kd_sae_options){kd_get_count_option(options, "latents", defaults.latents),
                            kd_get_count_option(options, "active", defaults.active),
                            kd_get_count_option(options, "epochs", defaults.epochs),
                            (kd_precision)kd_get_choice_option(options, "precision", (int)defaults.precision)};
}

#endif

#include "data/stimulus_overlap.h"

struct kd_stimulus_overlap {
    size_t representation_count;
    kd_ids *stimuli;
    kd_ids *training_stimuli[]; /* [representation_count] */
};

kd_status kd_overlap_new(kd_eval *eval, kd_error *error) {
    bool has_training_rows = false;
    eval->overlap = nullptr;
    for (size_t i = 0; i < eval->count; i++)
        has_training_rows |= eval->representations[i].features && eval->representations[i].features->is_training_row;
    if (!has_training_rows)
        return KD_OK;
    kd_stimulus_overlap *overlap = eval->overlap = kd_alloc(1, sizeof *overlap + eval->count * sizeof(kd_ids *));
    KD_CHECK(KD_ALLOCATED(overlap, error));
    overlap->representation_count = eval->count;
    for (size_t i = 0; i < eval->count; i++)
        KD_CHECK(KD_ALLOCATED(overlap->training_stimuli[i] = kd_ids_new(), error));
    return KD_ALLOCATED(overlap->stimuli = kd_ids_new(), error);
}

kd_status kd_overlap_add_stimulus(kd_stimulus_overlap *overlap, size_t representation_index, const char *name,
                                  bool is_training_image, kd_error *error) {
    bool is_added = kd_ids_add(overlap->stimuli, kd_view_string(name)) != KD_NONE;
    if (is_added && is_training_image)
        is_added = kd_ids_add(overlap->training_stimuli[representation_index], kd_view_string(name)) != KD_NONE;
    return KD_ALLOCATED(is_added, error);
}

void kd_overlap_add_notes(kd_result *result, const kd_eval *eval) {
    const kd_stimulus_overlap *overlap = eval->overlap;
    for (size_t i = 0; overlap && i < eval->count; i++) {
        const kd_features *features = eval->representations[i].features;
        size_t stimulus_count = kd_ids_count(overlap->stimuli);
        size_t training_count = kd_ids_count(overlap->training_stimuli[i]);
        if (stimulus_count == 0) {
            stimulus_count = features->row_count;
            training_count = kd_features_hash_training_rows(nullptr, features);
        }
        if (training_count > 0)
            kd_result_add_note(result,
                               "Training overlap: %s of the %s stimuli %s among the training images of the model "
                               "behind %.200s, so its score may not hold for unseen images.",
                               kd_with_commas(training_count).text, kd_with_commas(stimulus_count).text,
                               training_count == 1 ? "was" : "were", eval->representations[i].name);
    }
}

void kd_overlap_free(kd_stimulus_overlap *overlap) {
    if (!overlap)
        return;
    for (size_t i = 0; i < overlap->representation_count; i++)
        kd_ids_free(overlap->training_stimuli[i]);
    kd_ids_free(overlap->stimuli);
    free(overlap);
}

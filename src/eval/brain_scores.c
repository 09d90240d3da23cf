#include "eval/brain_scores.h"

#include <math.h>

/* Numbers the groups, and advances cursors: [voxels] once for each membership. Unless `groups` is NULL, the
 * memberships are written there. */
static void list_memberships(uint32_t *groups, size_t *cursors, size_t *roi_starts, const kd_fmri_data *data) {
    kd_roi all_voxels = {"", {{data->stored_indices, data->voxel_count}}};
    uint32_t group = 0;
    for (size_t roi = 0; roi <= data->roi_count; roi++) {
        const kd_voxel_list *hemispheres = roi > 0 ? data->rois[roi - 1].hemispheres : all_voxels.hemispheres;
        for (const kd_voxel_list *list = hemispheres; list < hemispheres + 2; list++) {
            bool has_voxels = false;
            for (size_t i = 0; i < list->voxel_count; i++) {
                uint32_t voxel = data->kept_indices[list->voxels[i]];
                if (voxel == KD_NONE)
                    continue;
                if (groups)
                    groups[cursors[voxel]] = group;
                cursors[voxel]++;
                has_voxels = true;
            }
            group += has_voxels;
        }
        roi_starts[roi + 1] = group;
    }
}

kd_status kd_group_voxels(kd_voxel_groups *out, kd_fmri_data *data, kd_error *error) {
    size_t *starts = KD_NEW(&data->arena, size_t, data->voxel_count + 2);
    size_t *roi_starts = KD_NEW(&data->arena, size_t, data->roi_count + 2);
    KD_CHECK(KD_ARENA_STATUS(&data->arena, error));
    list_memberships(nullptr, starts + 2, roi_starts, data);
    for (size_t voxel = 0; voxel < data->voxel_count; voxel++)
        starts[voxel + 2] += starts[voxel + 1];
    uint32_t *groups = KD_NEW(&data->arena, uint32_t, starts[data->voxel_count + 1]);
    KD_CHECK(KD_ALLOCATED(groups, error));
    list_memberships(groups, starts + 1, roi_starts, data); /* the cursors end up as the next voxel's start */
    *out = (kd_voxel_groups){{roi_starts[data->roi_count + 1], starts, groups}, roi_starts, nullptr};
    return KD_OK;
}

/* A group's score is its numerator over its denominator, if that is positive. */
enum { NUMERATOR, DENOMINATOR, TERM_COUNT };

static double get_ceiling(const kd_fmri_data *data, size_t voxel) {
    return data->ceilings ? data->ceilings[data->stored_indices[voxel]] : 1;
}

/* Returns the mean score of the ROI's hemispheres that have one, or NaN, and sets `*hemisphere_count` to their number.
 * terms: [groups, TERM_COUNT]. */
static double average_hemispheres(double *hemisphere_count, const double *terms, const kd_voxel_groups *groups,
                                  size_t roi) {
    double sum = 0;
    *hemisphere_count = 0;
    for (size_t group = groups->roi_starts[roi]; group < groups->roi_starts[roi + 1]; group++)
        if (terms[group * TERM_COUNT + DENOMINATOR] > 0) {
            sum += terms[group * TERM_COUNT + NUMERATOR] / terms[group * TERM_COUNT + DENOMINATOR];
            ++*hemisphere_count;
        }
    return *hemisphere_count > 0 ? sum / *hemisphere_count : NAN;
}

/* Returns the index of an ROI's score of the fitted representation, among [roi_count, representations]. */
static size_t get_score_index(const kd_encoding_fit *fit, size_t roi) {
    return roi * fit->encoding->data->stimuli.eval->count + fit->representation_index;
}

/* The paper's score of a group in a fold is the mean of its voxels' ratios of R2 to ceiling. */
static kd_status score_by_fold(const kd_participant_scores *participant, double *r2, const kd_voxel_groups *groups,
                               const kd_encoding_fit *fit, kd_error *error) {
    [[gnu::cleanup(kd_arena_free)]] kd_arena arena = {};
    const kd_fmri_data *data = fit->encoding->data;
    size_t fold_count = participant->fold_count, term_count = groups->memberships.group_count * TERM_COUNT;
    double *fold_r2 = KD_NEW(&arena, double, fold_count * data->voxel_count);
    double *terms = KD_NEW(&arena, double, term_count), hemisphere_count;
    KD_CHECK(KD_ARENA_STATUS(&arena, error));
    KD_CHECK(kd_compute_fold_r2(fold_r2, fit, error));
    for (size_t voxel = 0; voxel < data->voxel_count; voxel++) {
        r2[voxel] = 0;
        for (size_t fold = 0; fold < fold_count; fold++)
            r2[voxel] += fold_r2[fold * data->voxel_count + voxel] / (double)fold_count;
    }
    for (size_t fold = 0; fold < fold_count; fold++) {
        memset(terms, 0, term_count * sizeof *terms);
        for (size_t voxel = 0; voxel < data->voxel_count; voxel++) {
            double score = fold_r2[fold * data->voxel_count + voxel] / get_ceiling(data, voxel);
            if (!isnan(r2[voxel]))
                kd_add_to_groups(terms, TERM_COUNT, &groups->memberships, voxel, (double[]){score, 1}, TERM_COUNT);
        }
        for (size_t roi = 0; roi < participant->roi_count; roi++)
            participant->scores[get_score_index(fit, roi) * fold_count + fold] =
                average_hemispheres(&hemisphere_count, terms, groups, roi);
    }
    return KD_OK;
}

/* The default score of a group is its total R2 over its total ceiling. Unlike a mean of ratios, this is not biased by
 * the errors of small ceilings. */
static kd_status score_pooled(const kd_participant_scores *participant, double *r2, const kd_voxel_groups *groups,
                              const kd_encoding_fit *fit, kd_error *error) {
    [[gnu::cleanup(kd_arena_free)]] kd_arena arena = {};
    const kd_encoding *encoding = fit->encoding;
    const kd_fmri_data *data = encoding->data;
    size_t group_count = groups->memberships.group_count, row_count = encoding->row_count;
    size_t id_count = kd_ids_count(data->stimuli.images);
    double *r2_influences = KD_NEW(&arena, double, group_count *row_count);
    double *terms = KD_NEW(&arena, double, group_count *TERM_COUNT), hemisphere_count;
    KD_CHECK(KD_ARENA_STATUS(&arena, error));
    KD_CHECK(kd_compute_pooled_r2(r2, r2_influences, &groups->memberships, fit, error));
    for (size_t voxel = 0; voxel < data->voxel_count; voxel++)
        kd_add_to_groups(terms, TERM_COUNT, &groups->memberships, voxel,
                         (double[]){r2[voxel], get_ceiling(data, voxel)}, TERM_COUNT);
    for (size_t roi = 0; roi < participant->roi_count; roi++) {
        float *influences = participant->influences + get_score_index(fit, roi) * row_count;
        participant->scores[get_score_index(fit, roi)] = average_hemispheres(&hemisphere_count, terms, groups, roi);
        for (size_t group = groups->roi_starts[roi]; group < groups->roi_starts[roi + 1]; group++) {
            double total_r2 = terms[group * TERM_COUNT + NUMERATOR];
            double total_ceiling = terms[group * TERM_COUNT + DENOMINATOR];
            for (size_t row = 0; total_ceiling > 0 && row < row_count; row++) {
                double influence = r2_influences[group * row_count + row];
                if (groups->ceiling_influences)
                    influence -=
                        total_r2 / total_ceiling * groups->ceiling_influences[group * id_count + encoding->images[row]];
                influences[row] += (float)(influence / total_ceiling / hemisphere_count);
            }
        }
    }
    return KD_OK;
}

kd_status kd_score_rois(const kd_participant_scores *participant, double *r2, const kd_voxel_groups *groups,
                        const kd_encoding_fit *fit, kd_error *error) {
    return (kd_follows_paper(fit->encoding->data) ? score_by_fold : score_pooled)(participant, r2, groups, fit, error);
}

#include "report/examples.h"

#include "core/context.h"
#include "core/join.h"
#include "data/triplets.h"
#include "encoders/images.h"
#include "eval/cosines.h"
#include "report/html.h"

#include <math.h>

enum { QUERY_COUNT = 6, NEIGHBOUR_COUNT = 4, MAX_SHOWN_TRIPLET_COUNT = 4 };

typedef struct example_gallery {
    kd_arena arena;
    const kd_images *images;
    kd_ids *file_ids;
    json_t *json, *thumbnails;

    const kd_ids *ids; /* of the stimuli */
    uint32_t *files;   /* the index of each stimulus's image file, or KD_NONE */
    kd_cosines cosines[2];
} example_gallery;

typedef struct triplet_tally {
    uint32_t images[3], choice_counts[3];
} triplet_tally;

/* Appends an image's id to `list`, and adds its thumbnail to the gallery. */
static kd_status append_image(json_t *list, example_gallery *gallery, uint32_t image, kd_error *error) {
    json_t *id = kd_json_from_text(kd_ids_get(gallery->ids, image));
    KD_CHECK(KD_ALLOCATED(json_array_append_new(list, id) == 0, error));
    if (json_object_get(gallery->thumbnails, json_string_value(id)))
        return KD_OK;
    char *uri;
    KD_CHECK(kd_encode_thumbnail(&uri, gallery->images->files[gallery->files[image]].path, error));
    int status_code = json_object_set_new(gallery->thumbnails, json_string_value(id), json_string(uri));
    free(uri);
    return KD_ALLOCATED(!status_code, error);
}

/* Selects the stimuli that have an image file and a row in both representations. With --match folder, a directory is
 * represented by its first image. */
static kd_status match_stimuli(example_gallery *gallery, kd_stimuli *stimuli, kd_error *error) {
    const kd_ids *row_ids = stimuli->features[0]->ids;
    size_t stimulus_count = kd_ids_count(stimuli->images);
    uint32_t *file_indices = KD_NEW(&gallery->arena, uint32_t, stimuli->features[0]->row_count);
    uint32_t *row_indices = KD_NEW(&gallery->arena, uint32_t, gallery->images->file_count);
    gallery->files = KD_NEW(&gallery->arena, uint32_t, stimulus_count);
    gallery->ids = stimuli->images;
    KD_CHECK(KD_ARENA_STATUS(&gallery->arena, error));
    KD_CHECK(kd_join_ids(file_indices, row_ids, gallery->file_ids, KD_MATCH_NAME, error));
    KD_CHECK(kd_join_ids(row_indices, gallery->file_ids, row_ids, KD_MATCH_FOLDER, error));
    for (uint32_t file = 0; stimuli->grouped_features[0] && file < gallery->images->file_count; file++)
        if (row_indices[file] != KD_NONE && file_indices[row_indices[file]] == KD_NONE)
            file_indices[row_indices[file]] = file;
    for (size_t i = 0; i < stimulus_count; i++) {
        gallery->files[i] = stimuli->is_missing[i] ? KD_NONE : file_indices[stimuli->rows[0][i]];
        if (gallery->files[i] == KD_NONE)
            stimuli->rows[0][i] = stimuli->rows[1][i] = KD_NONE;
    }
    for (size_t representation = 0; representation < 2; representation++)
        KD_CHECK(kd_cosines_new(&gallery->cosines[representation], &gallery->arena, stimuli->features[representation],
                                stimuli->rows[representation], stimulus_count, 0, error));
    return KD_OK;
}

static kd_status list_nearest(json_t *list, example_gallery *gallery, const kd_cosines *cosines, uint32_t query,
                              kd_error *error) {
    uint32_t nearest[NEIGHBOUR_COUNT + 1];
    double similarities[NEIGHBOUR_COUNT + 1];
    size_t nearest_count = 0;
    for (uint32_t image = 0; image < kd_ids_count(gallery->ids); image++) {
        if (image == query || gallery->files[image] == KD_NONE)
            continue;
        double similarity = kd_get_cosine(cosines, query, image);
        size_t position = nearest_count;
        for (; position > 0 && similarities[position - 1] < similarity; position--) {
            nearest[position] = nearest[position - 1];
            similarities[position] = similarities[position - 1];
        }
        nearest[position] = image;
        similarities[position] = similarity;
        nearest_count = kd_min(nearest_count + 1, NEIGHBOUR_COUNT);
    }
    for (size_t i = 0; i < nearest_count; i++)
        KD_CHECK(append_image(list, gallery, nearest[i], error));
    return KD_OK;
}

static kd_status add_neighbours(example_gallery *gallery, const char *name, kd_error *error) {
    size_t candidate_count = 0;
    uint32_t *candidates = kd_ids_argsort(&gallery->arena, gallery->ids, kd_ids_count(gallery->ids));
    KD_CHECK(KD_ALLOCATED(candidates, error));
    for (size_t i = 0; i < kd_ids_count(gallery->ids); i++)
        if (gallery->files[candidates[i]] != KD_NONE)
            candidates[candidate_count++] = candidates[i];
    if (candidate_count == 0)
        return KD_FAIL(
            error, KD_ERROR_INPUT,
            "%s: its ids look like \"%.200s\", and none is among the images of --pictures, such as \"%.200s\"", name,
            kd_ids_get(gallery->ids, 0), gallery->images->files->id);
    KD_CHECK(
        KD_ALLOCATED(json_object_set_new(gallery->json, "images", kd_json_from_count(candidate_count)) == 0, error));
    for (size_t i = 0, query_count = kd_min(QUERY_COUNT, candidate_count); i < query_count; i++) {
        uint32_t query = candidates[(2 * i + 1) * candidate_count / (2 * query_count)];
        json_t *entry = json_pack("{s:[], s:[], s:[]}", "query", "before", "after");
        KD_CHECK(KD_ALLOCATED(json_array_append_new(json_object_get(gallery->json, "neighbours"), entry) == 0, error));
        KD_CHECK(append_image(json_object_get(entry, "query"), gallery, query, error));
        KD_CHECK(list_nearest(json_object_get(entry, "before"), gallery, &gallery->cosines[0], query, error));
        KD_CHECK(list_nearest(json_object_get(entry, "after"), gallery, &gallery->cosines[1], query, error));
    }
    return KD_OK;
}

static int compare_images(const void *first, const void *second) {
    return memcmp(first, second, sizeof((triplet_tally *)0)->images);
}

static uint32_t count_responses(const triplet_tally *tally) {
    return tally->choice_counts[0] + tally->choice_counts[1] + tally->choice_counts[2];
}

/* Sorts by descending number of responses. Ties are broken by a hash, so that the order favours no image. */
static int compare_response_counts(const void *first, const void *second) {
    uint32_t first_count = count_responses(first), second_count = count_responses(second);
    if (first_count != second_count)
        return first_count > second_count ? -1 : 1;
    uint64_t first_hash = kd_hash_string((kd_string_view){first, sizeof(triplet_tally)});
    uint64_t second_hash = kd_hash_string((kd_string_view){second, sizeof(triplet_tally)});
    return (first_hash > second_hash) - (first_hash < second_hash);
}

/* Fills `tallies` with the distinct triplets that have image files, by descending number of responses, and returns
 * their number. */
static size_t count_choices(triplet_tally *tallies, const example_gallery *gallery, const kd_triplets *trials) {
    size_t trial_count = 0, distinct_count = 0;
    for (const kd_triplet *trial = trials->trials; trial < trials->trials + trials->trial_count; trial++) {
        const uint32_t *shown = trial->images;
        if (gallery->files[shown[0]] == KD_NONE || gallery->files[shown[1]] == KD_NONE ||
            gallery->files[shown[2]] == KD_NONE)
            continue;
        for (uint32_t i = 0; i < 3; i++) {
            size_t position = 0;
            for (uint32_t j = 0; j < 3; j++)
                position += shown[j] < shown[i] || (shown[j] == shown[i] && j < i);
            tallies[trial_count].images[position] = shown[i];
            tallies[trial_count].choice_counts[position] = trial->choice == i;
        }
        trial_count++;
    }
    qsort(tallies, trial_count, sizeof *tallies, compare_images);
    for (size_t i = 0; i < trial_count; i++) {
        if (distinct_count == 0 || compare_images(&tallies[i], &tallies[distinct_count - 1]) != 0)
            tallies[distinct_count++] = tallies[i];
        else
            for (size_t k = 0; k < 3; k++)
                tallies[distinct_count - 1].choice_counts[k] += tallies[i].choice_counts[k];
    }
    qsort(tallies, distinct_count, sizeof *tallies, compare_response_counts);
    return distinct_count;
}

static int predict_choice(const kd_cosines *cosines, const uint32_t images[3]) {
    int choice = 0;
    double max_similarity = -INFINITY;
    for (int i = 0; i < 3; i++) {
        double similarity = kd_get_cosine(cosines, images[(i + 1) % 3], images[(i + 2) % 3]);
        choice = similarity > max_similarity ? i : choice;
        max_similarity = fmax(max_similarity, similarity);
    }
    return choice;
}

static bool is_modal_choice(const triplet_tally *tally, int position) {
    return tally->choice_counts[position] > tally->choice_counts[(position + 1) % 3] &&
           tally->choice_counts[position] > tally->choice_counts[(position + 2) % 3];
}

static kd_status add_triplets(example_gallery *gallery, const kd_triplets *trials, kd_error *error) {
    triplet_tally *tallies = KD_NEW(&gallery->arena, triplet_tally, trials->trial_count);
    KD_CHECK(KD_ALLOCATED(tallies, error));
    size_t tally_count = count_choices(tallies, gallery, trials);
    KD_CHECK(
        KD_ALLOCATED(json_object_update_new(gallery->json, json_pack("{s:I, s:{s:i, s:[]}, s:{s:i, s:[]}}", "triplets",
                                                                     (json_int_t)tally_count, "gained", "count", 0,
                                                                     "shown", "lost", "count", 0, "shown")) == 0,
                     error));
    for (const triplet_tally *tally = tallies; tally < tallies + tally_count; tally++) {
        int before = predict_choice(&gallery->cosines[0], tally->images),
            after = predict_choice(&gallery->cosines[1], tally->images);
        if (is_modal_choice(tally, before) == is_modal_choice(tally, after))
            continue;
        json_t *group = json_object_get(gallery->json, is_modal_choice(tally, after) ? "gained" : "lost"),
               *group_size = json_object_get(group, "count");
        json_integer_set(group_size, json_integer_value(group_size) + 1);
        if (json_integer_value(group_size) > MAX_SHOWN_TRIPLET_COUNT)
            continue;
        json_t *entry =
            json_pack("{s:[], s:[iii], s:i, s:i}", "images", "choices", (int)tally->choice_counts[0],
                      (int)tally->choice_counts[1], (int)tally->choice_counts[2], "before", before, "after", after);
        KD_CHECK(KD_ALLOCATED(json_array_append_new(json_object_get(group, "shown"), entry) == 0, error));
        for (size_t i = 0; i < 3; i++)
            KD_CHECK(append_image(json_object_get(entry, "images"), gallery, tally->images[i], error));
    }
    return KD_OK;
}

kd_status kd_collect_examples(json_t **out, const kd_eval *eval, const kd_images *images, const kd_input *trials,
                              const kd_context *context, kd_error *error) {
    const kd_features *base = eval->representations->features;
    if (eval->count < 2 || !base->ids)
        return KD_FAIL(error, KD_ERROR_INPUT,
                       "--pictures needs two representations with ids, to show before and after");
    kd_status status;
    kd_triplets triplets = {};
    kd_eval pair_eval = *eval;
    kd_context quiet_context = {}; /* the evaluation has already emitted the warnings of the join */
    example_gallery gallery = {.images = images,
                               .file_ids = kd_images_collect_ids(images),
                               .json = json_pack("{s:[], s:{}}", "neighbours", "pictures")};
    int previous_thread_count = kd_threads_apply(context);
    gallery.thumbnails = json_object_get(gallery.json, "pictures");
    pair_eval.count = 2;
    pair_eval.join = trials ? eval->join : (kd_join_options){.skip_missing = true};
    KD_TRY(KD_ALLOCATED(gallery.json && gallery.file_ids, error));
    KD_TRY(trials ? kd_triplets_load(&triplets, trials, &kd_odd_one_out_layout, nullptr, &pair_eval, &(kd_context){},
                                     error)
                  : kd_stimuli_from_rows(&triplets.stimuli, base->name, base->ids, base->row_count, &pair_eval, error));
    KD_TRY(kd_stimuli_join(&triplets.stimuli, &quiet_context, error));
    KD_TRY(match_stimuli(&gallery, &triplets.stimuli, error));
    KD_TRY(add_neighbours(&gallery, base->name, error));
    if (trials)
        KD_TRY(add_triplets(&gallery, &triplets, error));
    *out = json_incref(gallery.json);
done:
    kd_triplets_free(&triplets);
    json_decref(gallery.json);
    kd_ids_free(gallery.file_ids);
    kd_arena_free(&gallery.arena);
    kd_threads_restore(previous_thread_count);
    return status;
}

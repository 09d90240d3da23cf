/* Queries about particular images: nearest neighbours, and the odd one out. */
#include "core/join.h"
#include "eval/cosines.h"

#include <kindred/similarity.h>
#include <math.h>

kd_status kd_features_find(size_t *row, const kd_features *features, const char *id, kd_error *error) {
    if (!features->ids)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s has no ids to find \"%.200s\" among; add --items", features->name,
                       id);
    kd_status status;
    uint32_t found_row;
    kd_ids *query = kd_ids_new();
    KD_TRY(KD_ALLOCATED(query && kd_ids_add(query, kd_view_string(id)) != KD_NONE, error));
    KD_TRY(kd_join_ids(&found_row, query, features->ids, KD_MATCH_NAME, error));
    if (found_row != KD_NONE) {
        *row = found_row;
    } else {
        status = KD_FAIL(error, KD_ERROR_INPUT, "%s", "");
        kd_join_explain(error, id, 1, 1, features->ids, features->name);
    }
done:
    kd_ids_free(query);
    return status;
}

/* By descending similarity, and then by row. */
static int compare_neighbours(const void *first_pointer, const void *second_pointer) {
    const kd_neighbour *first = first_pointer, *second = second_pointer;
    if (first->similarity != second->similarity)
        return first->similarity > second->similarity ? -1 : 1;
    return (first->row > second->row) - (first->row < second->row);
}

/* Candidates collect in a buffer of twice the requested size, which is sorted and halved whenever it is full. */
kd_status kd_features_nearest(kd_neighbour *out, size_t count, const kd_features *features, size_t query,
                              kd_error *error) {
    KD_CHECK(kd_check_range("the query's row", (double)query, 0, (double)features->row_count - 1, error));
    KD_CHECK(kd_check_range("the number of neighbours", (double)count, 0, (double)features->row_count - 1, error));
    [[gnu::cleanup(kd_arena_free)]] kd_arena arena = {};
    double *cosines = KD_NEW(&arena, double, features->row_count), threshold = -INFINITY;
    kd_neighbour *candidates = KD_NEW(&arena, kd_neighbour, 2 * count + 1);
    size_t candidate_count = 0;
    KD_CHECK(KD_ARENA_STATUS(&arena, error));
    KD_CHECK(kd_compute_query_cosines(cosines, features, query, error));
    for (size_t row = 0; count > 0 && row < features->row_count; row++) {
        if (row != query && cosines[row] > threshold)
            candidates[candidate_count++] = (kd_neighbour){row, cosines[row]};
        if (candidate_count < 2 * count && row + 1 < features->row_count)
            continue;
        qsort(candidates, candidate_count, sizeof *candidates, compare_neighbours);
        candidate_count = count;
        threshold = candidates[count - 1].similarity;
    }
    memcpy(out, candidates, count * sizeof *out);
    return KD_OK;
}

kd_status kd_features_odd(double probabilities[3], const kd_features *features, const size_t rows[3],
                          double temperature, kd_error *error) {
    [[gnu::cleanup(kd_arena_free)]] kd_arena arena = {};
    kd_cosines cosines;
    uint32_t triplet[3];
    double total = 0;
    KD_CHECK(kd_check_range("--temperature", temperature, 0.01, 100, error));
    for (size_t i = 0; i < 3; i++) {
        KD_CHECK(kd_check_range("a row", (double)rows[i], 0, (double)features->row_count - 1, error));
        triplet[i] = (uint32_t)rows[i];
    }
    KD_CHECK(kd_cosines_new(&cosines, &arena, features, triplet, 3, 0, error));
    for (size_t i = 0; i < 3; i++) {
        probabilities[i] = exp(kd_get_cosine(&cosines, (i + 1) % 3, (i + 2) % 3) / temperature);
        total += probabilities[i];
    }
    for (size_t i = 0; i < 3; i++)
        probabilities[i] /= total;
    return KD_OK;
}

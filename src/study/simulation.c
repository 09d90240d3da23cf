#include "study/simulation.h"

#include "core/random.h"
#include "formats/file.h"

#include <math.h>

enum {
    WIDTH = 128,
    DOMAIN_COUNT = 4,
    FAMILIES_PER_DOMAIN = 4,
    KINDS_PER_FAMILY = 4,
    LEVEL_COUNT = 3,
    NUISANCE_COUNT = 2
};
enum { CONCEPT_COUNT = DOMAIN_COUNT * (1 + FAMILIES_PER_DOMAIN * (1 + KINDS_PER_FAMILY)) };

/* Standard deviations per feature, relative to 1 for each concept. */
static constexpr double NUISANCE_STRENGTH = 2.5;
static constexpr double NOISE_STRENGTH = 0.5;

enum { FOR_DIRECTIONS, FOR_IMAGES, FOR_PARTICIPANTS };

static kd_random make_random_stream(uint64_t seed, unsigned purpose, const char *set_name, size_t index) {
    uint64_t key = kd_derive_key(kd_derive_key(seed, KD_FOR_SIMULATION), purpose);
    for (; *set_name; set_name++)
        key = kd_derive_key(key, (unsigned char)*set_name);
    return (kd_random){.key = kd_derive_key(key, index)};
}

typedef struct simulated_image {
    size_t concepts[LEVEL_COUNT]; /* indices into the concepts of all levels */
    kd_random random;             /* for its nuisance variation and noise */
} simulated_image;

static simulated_image generate_image(uint64_t seed, const char *set_name, size_t index) {
    kd_random random = make_random_stream(seed, FOR_IMAGES, set_name, index);
    size_t kind = kd_random_below(&random, (size_t)DOMAIN_COUNT * FAMILIES_PER_DOMAIN * KINDS_PER_FAMILY),
           family = kind / KINDS_PER_FAMILY;
    return (simulated_image){
        {family / FAMILIES_PER_DOMAIN, DOMAIN_COUNT + family, (size_t)DOMAIN_COUNT * (1 + FAMILIES_PER_DOMAIN) + kind},
        random};
}

kd_status kd_simulate_features(kd_features **out, uint64_t seed, const char *set_name, size_t image_count,
                               kd_error *error) {
    kd_status status;
    kd_features *features = nullptr;
    double (*directions)[WIDTH] = kd_alloc(CONCEPT_COUNT + NUISANCE_COUNT, sizeof *directions);
    KD_TRY(KD_ALLOCATED(directions, error));
    kd_random random = make_random_stream(seed, FOR_DIRECTIONS, "", 0);
    for (size_t i = 0; i < CONCEPT_COUNT + NUISANCE_COUNT; i++)
        for (size_t column = 0; column < WIDTH; column++)
            directions[i][column] = kd_random_normal(&random);

    KD_TRY(kd_features_allocate(&features, image_count, WIDTH, nullptr, "the simulated images", error));
    features->ids = kd_ids_new();
    KD_TRY(KD_ALLOCATED(features->ids, error));
    for (size_t row = 0; row < image_count; row++) {
        simulated_image image = generate_image(seed, set_name, row);
        double nuisance[NUISANCE_COUNT];
        for (size_t n = 0; n < NUISANCE_COUNT; n++)
            nuisance[n] = kd_random_normal(&image.random) * NUISANCE_STRENGTH / sqrt(NUISANCE_COUNT);
        for (size_t column = 0; column < WIDTH; column++) {
            double value = NOISE_STRENGTH * kd_random_normal(&image.random);
            for (size_t level = 0; level < LEVEL_COUNT; level++)
                value += directions[image.concepts[level]][column];
            for (size_t n = 0; n < NUISANCE_COUNT; n++)
                value += nuisance[n] * directions[CONCEPT_COUNT + n][column];
            kd_features_get_row(features, row)[column] = (float)value;
        }
        char id[128];
        snprintf(id, sizeof id, "simulated/%s/%s_%05zu", set_name, set_name, row);
        KD_TRY(KD_ALLOCATED(kd_ids_add(features->ids, kd_view_string(id)) != KD_NONE, error));
    }
    *out = features;
    features = nullptr;
done:
    kd_features_free(features);
    free(directions);
    return status;
}

static double count_shared_concepts(const simulated_image *first, const simulated_image *second) {
    double shared_count = 0;
    for (size_t level = 0; level < LEVEL_COUNT; level++)
        shared_count += first->concepts[level] == second->concepts[level];
    return shared_count;
}

/* Returns the index of the image whose removal leaves the pair with the most shared concepts, with Gumbel noise. */
static size_t choose_odd_image(const simulated_image triplet[3], double sharpness, kd_random *random) {
    size_t choice = 0;
    double max_utility = -INFINITY;
    for (size_t i = 0; i < 3; i++) {
        double utility = sharpness * count_shared_concepts(&triplet[(i + 1) % 3], &triplet[(i + 2) % 3]) -
                         log(-log(kd_random_uniform(random)));
        choice = utility > max_utility ? i : choice;
        max_utility = fmax(max_utility, utility);
    }
    return choice;
}

kd_status kd_save_simulated_choices(const char *path, uint64_t seed, const char *set_name, const kd_features *images,
                                    size_t participant_count, size_t trial_count, kd_error *error) {
    kd_status status;
    kd_output output;
    KD_TRY(kd_output_open(&output, path, error));
    kd_output_print(&output, "participant,image1,image2,image3,choice\n");
    for (size_t participant = 0; participant < participant_count; participant++) {
        kd_random random = make_random_stream(seed, FOR_PARTICIPANTS, set_name, participant);
        double sharpness = 2 + 2 * kd_random_uniform(&random);
        for (size_t trial = 0; trial < trial_count; trial++) {
            uint64_t permutation_key = kd_random_bits(&random);
            simulated_image triplet[3];
            kd_output_print(&output, "simulated_%02zu,", participant + 1);
            for (size_t i = 0; i < 3; i++) {
                size_t row = kd_permute_index(permutation_key, i, images->row_count);
                triplet[i] = generate_image(seed, set_name, row);
                kd_output_print(&output, "%s,", kd_ids_get(images->ids, row));
            }
            kd_output_print(&output, "%zu\n", choose_odd_image(triplet, sharpness, &random) + 1);
        }
    }
    KD_TRY(kd_output_commit(&output, error));
done:
    kd_output_release(&output);
    return status;
}

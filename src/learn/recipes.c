#include "learn/recipes.h"

#include "learn/parameters.h"
#include "tasks/episodes.h"

enum {
    MAX_WIDTH = 8192,
    WARM_STEP_COUNT = 600,
    BATCH_SIZE = 32,
    MULTITASK_STEP_COUNT = 1500,
    MULTITASK_BATCH_SIZE = 256,
    RANDOM_STEP_COUNT = 2500,
    FULL_TRIAL_COUNT = 120,
    MIN_IMAGES_FOR_FULL_TRIALS = 12000 /* with fewer images, too few latents have that many positives */
};

static constexpr double WARM_RATE = 4e-3;
static constexpr double RANDOM_RATE = 8e-3;

static const char *const recipe_names[] = {"warm", "paper", "direct"};
static const char *const learner_names[] = {"transformer", "lstm", "multitask"};

kd_train_options kd_train_defaults(kd_recipe recipe) {
    kd_train_options options = {.recipe = recipe,
                                .start = KD_START_WARM,
                                .whiten = true,
                                .power = 1.05,
                                .width = 128,
                                .heads = 8,
                                .layers = 1,
                                .embed = true,
                                .trials = KD_AUTO,
                                .batch = KD_AUTO,
                                .steps = KD_AUTO,
                                .check_every = 100,
                                .validation_episodes = 4,
                                .min_images = 3000,
                                .min_tasks = 100,
                                .sae = kd_sae_defaults(),
                                .checkpoint = {.seconds = KD_CHECKPOINT_SECONDS}};
    if (recipe == KD_RECIPE_DIRECT) {
        options.width = KD_AUTO;
        options.steps = 0;
    } else if (recipe == KD_RECIPE_PAPER) {
        options.start = KD_START_RANDOM;
        options.whiten = false;
        options.width = KD_AUTO;
        options.heads = 16;
        options.dropout = 0.1;
        options.outcome_loss = true;
        options.trials = FULL_TRIAL_COUNT;
        options.batch = 4096;
        options.steps = 10000;
        options.rate = 2.5e-4;
        options.validation_episodes = 20;
        options.early_stopping = true;
        options.min_images = options.min_tasks = 0;
        options.keep_all_rows = true;
    }
    return options;
}

static kd_status check_ranges(const kd_train_options *options, kd_error *error) {
    const struct {
        const char *flag;
        double value, min, max;
    } ranges[] = {{"--recipe", options->recipe, KD_RECIPE_WARM, KD_RECIPE_DIRECT},
                  {"--power", options->power, 0, 4},
                  {"--width", (double)options->width, 2, MAX_WIDTH},
                  {"--heads", (double)options->heads, 1, 1024},
                  {"--learner", options->learner, KD_LEARNER_TRANSFORMER, KD_LEARNER_MULTITASK},
                  {"--layers", (double)options->layers, 1, KD_MAX_LAYERS},
                  {"--mlp", (double)options->mlp, 0, 1 << 16},
                  {"--decay", options->decay, 0, 1},
                  {"--dropout", options->dropout, 0, 0.9},
                  {"--trials", (double)options->trials, 4, KD_MAX_TRIALS},
                  {"--batch", (double)options->batch, 1, 1 << 20},
                  {"--steps", (double)options->steps, 0, 1e9},
                  {"--warmup", (double)options->warmup, 0, 1e9},
                  {"--rate", options->rate, 1e-12, 1e30},
                  {"--check-every", (double)options->check_every, 1, 1e9},
                  {"--validation-episodes", (double)options->validation_episodes, 1, 1e4}};
    for (size_t i = 0; i < KD_LENGTH(ranges); i++)
        KD_CHECK(kd_check_range(ranges[i].flag, ranges[i].value, ranges[i].min, ranges[i].max, error));
    return KD_OK;
}

kd_status kd_train_check_images(const kd_train_options *options, size_t image_count, const char *name,
                                kd_error *error) {
    if (image_count >= options->min_images)
        return KD_OK;
    return KD_FAIL(
        error, KD_ERROR_INPUT,
        "%s: too few images: the recipe needs %zu, and there are %zu. From fewer, the representation can be worse "
        "than the features.\nUse the bundled model, as in `kindred project " KD_BUNDLED_MODEL
        " IMAGES`, or add background images as a "
        "second input; any varied photographs will do. --allow-small trains regardless.",
        name, options->min_images, image_count);
}

size_t kd_select_trial_count(size_t trial_count, size_t image_count) {
    if (trial_count != KD_AUTO)
        return trial_count;
    return image_count >= MIN_IMAGES_FOR_FULL_TRIALS ? FULL_TRIAL_COUNT : FULL_TRIAL_COUNT / 2;
}

/* Replaces KD_AUTO by the values that follow from the other options, `image_count` and the features' `width`. */
static void resolve_defaults(kd_train_options *options, size_t image_count, size_t width) {
    bool is_multitask = options->learner == KD_LEARNER_MULTITASK;
    if (!options->embed) {
        options->start = KD_START_RANDOM;
        options->whiten = false;
        options->width = KD_AUTO;
    }
    if (options->batch == KD_AUTO)
        options->batch = is_multitask ? MULTITASK_BATCH_SIZE : BATCH_SIZE;
    if (options->width == KD_AUTO)
        options->width = width;
    options->trials = kd_select_trial_count(options->trials, image_count);
    size_t episodic_step_count = options->start == KD_START_WARM ? WARM_STEP_COUNT : RANDOM_STEP_COUNT;
    if (options->steps == KD_AUTO)
        options->steps = is_multitask ? MULTITASK_STEP_COUNT : episodic_step_count;
    if (options->rate == 0)
        options->rate = options->start == KD_START_WARM ? WARM_RATE : RANDOM_RATE;
    options->whiten |= options->start == KD_START_WARM;
}

static kd_status check_heads(const kd_train_options *options, const char *name, kd_error *error) {
    if (options->learner != KD_LEARNER_TRANSFORMER || options->steps == 0 || options->width % (2 * options->heads) == 0)
        return KD_OK;
    return KD_FAIL(error, name ? KD_ERROR_INPUT : KD_ERROR_OPTION,
                   "%s%sa learner of width %zu cannot have %zu heads of even width; change --heads, or use --width %zu",
                   name ? name : "", name ? ": " : "", options->width, options->heads,
                   kd_round_up(options->width, 2 * options->heads));
}

kd_status kd_train_check(const kd_train_options *options, bool dense_tasks, kd_error *error) {
    bool is_multitask = options->learner == KD_LEARNER_MULTITASK;
    if (options->learner != KD_LEARNER_TRANSFORMER &&
        (options->layers != 1 || options->mlp || (is_multitask && !options->embed)))
        return KD_FAIL(error, KD_ERROR_OPTION,
                       "--layers and --mlp are for the transformer, and the multitask control needs its embedding");
    if (is_multitask && dense_tasks)
        return KD_FAIL(error, KD_ERROR_OPTION, "the multitask control takes sparse tasks, not --dense-tasks");
    kd_train_options resolved = *options;
    resolve_defaults(&resolved, MIN_IMAGES_FOR_FULL_TRIALS, MAX_WIDTH);
    KD_CHECK(check_ranges(&resolved, error));
    return options->embed && options->width != KD_AUTO ? check_heads(&resolved, nullptr, error) : KD_OK;
}

kd_status kd_train_resolve(kd_train_options *options, const kd_features *features, kd_error *error) {
    if (features->width < 2 || features->width > MAX_WIDTH)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: the features have width %zu, and training takes 2 to %d",
                       features->name, features->width, MAX_WIDTH);
    resolve_defaults(options, features->row_count, features->width);
    KD_CHECK(check_heads(options, features->name, error));
    return kd_train_check_images(options, features->row_count, features->name, error);
}

json_t *kd_describe_train_settings(const kd_train_options *options) {
    return json_pack(
        "{s:s, s:s, s:b, s:f, s:I, s:I, s:f, s:b, s:I, s:I, s:I, s:f, s:I, s:I, s:b, s:s, s:I, s:I, s:b, s:f}",
        "recipe", recipe_names[options->recipe], "start", options->start == KD_START_WARM ? "warm" : "random", "whiten",
        options->whiten, "power", options->power, "width", (json_int_t)options->width, "heads",
        (json_int_t)options->heads, "dropout", options->dropout, "outcome_loss", options->outcome_loss, "trials",
        (json_int_t)options->trials, "batch", (json_int_t)options->batch, "warmup", (json_int_t)options->warmup, "rate",
        options->rate, "check_every", (json_int_t)options->check_every, "validation_episodes",
        (json_int_t)options->validation_episodes, "early_stopping", options->early_stopping, "learner",
        learner_names[options->learner], "layers", (json_int_t)options->layers, "mlp", (json_int_t)options->mlp,
        "embed", options->embed, "decay", options->decay);
}

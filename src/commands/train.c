/* The command `train`. */
#include "commands/train.h"

#include "commands/inputs.h"
#include "commands/reporting.h"
#include "commands/sae_options.h"
#include "core/communicator.h"
#include "learn/recipes.h"

kd_train_options kd_parse_train_options(kd_option_list options) {
    kd_train_options parsed = kd_train_defaults((kd_recipe)kd_get_choice_option(options, "recipe", KD_RECIPE_WARM));
    parsed.start = (kd_start)kd_get_choice_option(options, "start", (int)parsed.start);
    parsed.whiten = kd_get_choice_option(options, "whiten", parsed.whiten);
    parsed.power = kd_get_number_option(options, "power", parsed.power);
    parsed.width = kd_get_count_option(options, "width", parsed.width);
    parsed.heads = kd_get_count_option(options, "heads", parsed.heads);
    parsed.learner = (kd_learner_kind)kd_get_choice_option(options, "learner", (int)parsed.learner);
    parsed.layers = kd_get_count_option(options, "layers", parsed.layers);
    parsed.mlp = kd_get_count_option(options, "mlp", parsed.mlp);
    parsed.embed = kd_get_choice_option(options, "embed", parsed.embed);
    parsed.decay = kd_get_number_option(options, "decay", parsed.decay);
    parsed.dropout = kd_get_number_option(options, "dropout", parsed.dropout);
    parsed.outcome_loss = kd_get_choice_option(options, "loss", parsed.outcome_loss);
    parsed.trials = kd_get_count_option(options, "trials", parsed.trials);
    parsed.batch = kd_get_count_option(options, "batch", parsed.batch);
    parsed.steps = kd_get_count_option(options, "steps", parsed.steps);
    parsed.warmup = kd_get_count_option(options, "warmup", parsed.warmup);
    parsed.rate = kd_get_number_option(options, "rate", parsed.rate);
    parsed.check_every = kd_get_count_option(options, "check-every", parsed.check_every);
    parsed.validation_episodes = kd_get_count_option(options, "validation-episodes", parsed.validation_episodes);
    parsed.early_stopping = kd_get_choice_option(options, "keep", parsed.early_stopping);
    parsed.sae = kd_parse_sae_options(options);
    parsed.precision = parsed.sae.precision;
    if (kd_has_option(options, "allow-small"))
        parsed.min_images = parsed.min_tasks = 0;
    parsed.keep_all_rows |= kd_has_option(options, "keep-all-rows");
    parsed.allow_narrow = kd_has_option(options, "allow-narrow");
    return parsed;
}

static kd_status load_training_data(kd_train_data *data, kd_call *call, const kd_train_options *options) {
    const kd_features *task_features[2] = {}; /* of the training images, and of the validation images */
    kd_call_slot *slot;
    KD_CHECK(kd_load_features(
        &slot, call, kd_get_operands(call, 0),
        (kd_feature_request){.accepts_declaration = true,
                             .training = options,
                             .task_features = kd_finds_tasks_in_input(call) ? task_features : nullptr}));
    data->features = slot->features;
    KD_CHECK(
        kd_load_option_features(&data->validation, call,
                                (kd_feature_request){.role = "validation",
                                                     .keeps_paths_as_ids = task_features[0],
                                                     .target_origin = kd_features_origin(data->features),
                                                     .target_name = call->operands->name,
                                                     .task_features = task_features[0] ? &task_features[1] : nullptr}));
    if (!task_features[0])
        return kd_load_task_sources(data, call);
    if (data->validation && !task_features[1])
        return KD_FAIL(call->error, KD_ERROR_OPTION,
                       "with images to train on, --validation takes images too, or else add --tasks-from");
    KD_CHECK(kd_call_add_slot(&slot, call));
    KD_CHECK(kd_features_stack(&slot->features, task_features, task_features[1] ? 2 : 1, call->error));
    data->tasks_from = slot->features;
    kd_call_release_features(call, task_features[0]);
    kd_call_release_features(call, task_features[1]);
    return KD_OK;
}

static kd_status check_options(kd_call *call) {
    kd_option_list options = call->options;
    bool has_tasks = kd_has_option(options, "tasks"), has_dense_tasks = kd_has_option(options, "dense-tasks");
    bool configures_sae = kd_has_option(options, "tasks-from") || kd_has_option(options, "latents") ||
                          kd_has_option(options, "active") || kd_has_option(options, "epochs");
    if ((has_tasks || has_dense_tasks) && configures_sae)
        return KD_FAIL(call->error, KD_ERROR_OPTION,
                       "--%s needs no SAE, so it does not go with --tasks-from, --latents, --active or --epochs",
                       has_tasks ? "tasks" : "dense-tasks");
    kd_train_options parsed = kd_parse_train_options(options);
    return kd_train_check(&parsed, has_dense_tasks, call->error);
}

static kd_status report_training(kd_call *call, const kd_model *model, kd_train_cost cost) {
    char *record;
    KD_CHECK(kd_call_add_json(
        call, json_pack("{s:f, s:f, s:o, s:f, s:o}", "train_seconds", cost.seconds, "train_flop", cost.flop, "ranks",
                        kd_json_from_count(kd_get_rank_count(call->context->team)), "exchange_seconds",
                        cost.exchange_seconds, "gradient_bytes", kd_json_from_count(cost.gradient_bytes))));
    KD_CHECK(kd_model_describe(&record, model, call->error));
    KD_CHECK(kd_call_add_json_text(call, record));
    return kd_write_report(call, call->output ? call->output : "the model");
}

static kd_status run_job(kd_call *call) {
    kd_train_options options = kd_parse_train_options(call->options);
    kd_train_data data = {};
    kd_train_cost cost;
    kd_call_slot *trained;
    bool is_root = kd_is_root_rank(call->context->team);
    if (is_root) {
        KD_CHECK(kd_check_output(call, ".safetensors"));
        KD_CHECK(kd_check_report(call));
    }
    KD_CHECK(kd_begin_checkpoints(&options.checkpoint, call));
    KD_CHECK(load_training_data(&data, call, &options));
    KD_CHECK(kd_call_add_slot(&trained, call));
    KD_CHECK(kd_train(&trained->model, &cost, &data, &options, call->context, call->error));
    if (!is_root)
        return KD_OK;
    KD_CHECK(kd_write_output(call, trained));
    return report_training(call, trained->model, cost);
}

static const kd_option options[] = {
    KD_OPTION(TEXT, "output", "MODEL", "the .safetensors file to write"),
    KD_CHOICE_OPTION("recipe", "warm|paper|direct", "the settings that the flags below change (default warm)"),
    KD_OPTION(TASKS, "tasks", "TASKS", "ready tasks (.npz) for all the images"),
    KD_REPEATED_OPTION(FEATURES, "tasks-from", "FEATURES",
                       "find the tasks in other features of the same images; may be repeated"),
    KD_REPEATED_OPTION(FEATURES, "dense-tasks", "FEATURES",
                       "take each column of these features as a task, with no SAE; may be repeated"),
    KD_REPEATED_OPTION(FEATURES, "validation", "FEATURES",
                       "other images to validate on (default: a share of the input); may be repeated"),
    KD_ITEMS_OPTION,
    KD_IMAGE_OPTIONS,
    KD_CHOICE_OPTION("learner", "transformer|lstm|multitask",
                     "multitask is a control without episodes (default transformer)"),
    KD_CHOICE_OPTION("start", "warm|random", "start the embedding from the closed form, or at random"),
    KD_COUNT_OPTION("steps", "steps to take (warm: 600, or 2,500 from a random start; paper: up to 10,000)"),
    KD_COUNT_OPTION("batch", "episodes per step (warm: 32; paper: 4,096); for multitask, images (warm: 256)"),
    KD_COUNT_OPTION("trials", "trials per episode, and positives that a task needs (120; warm: 60 for few images)"),
    KD_NUMBER_OPTION("rate", "learning rate (warm: 0.004, or 0.008 from a random start; paper: 0.00025)"),
    KD_COUNT_OPTION("warmup", "steps over which the rate rises (default 0)"),
    KD_COUNT_OPTION("width", "width of the learner and the representation (warm: 128; else the features')"),
    KD_COUNT_OPTION("heads", "attention heads (warm: 8; paper: 16)"),
    KD_COUNT_OPTION("layers", "transformer layers (default 1)"),
    KD_COUNT_OPTION("mlp", "width of an MLP in each layer (default 0: none)"),
    KD_CHOICE_OPTION("embed", "no|yes", "no feeds the features in as they are, and so learns no representation"),
    KD_NUMBER_OPTION("decay", "weight decay, on all but the embedding (default 0)"),
    KD_NUMBER_OPTION("dropout", "dropout on the attention weights (warm: 0; paper: 0.1)"),
    KD_CHOICE_OPTION("loss", "label|both", "predict labels, or outcomes too (warm: label; paper: both)"),
    KD_CHOICE_OPTION("whiten", "no|yes", "train on whitened features (paper: no); a warm start always does"),
    KD_NUMBER_OPTION("power", "how steeply the closed form weights its directions (default 1.05)"),
    KD_CHOICE_OPTION("keep", "last|best", "which model to keep; best also stops by the paper's rule (paper: best)"),
    KD_COUNT_OPTION("check-every", "steps between validations (default 100)"),
    KD_COUNT_OPTION("validation-episodes", "validation episodes per task (warm: 4; paper: 20)"),
    KD_LATENTS_OPTION,
    KD_ACTIVE_OPTION,
    KD_EPOCHS_OPTION,
    KD_SWITCH_OPTION("allow-small", "train on fewer images or tasks than the recipe needs to do well"),
    KD_SWITCH_OPTION("allow-narrow", "train on a narrow collection, for use on images of its kind"),
    KD_KEEP_ALL_ROWS_OPTION,
    KD_PRECISION_OPTION,
    KD_REPORT_OPTION,
    KD_RESUME_OPTION,
    KD_CHECKPOINT_OPTION,
    {}};

const kd_job kd_train_job = {
    .name = "train",
    .operands = "INPUT... -o MODEL",
    .summary = "meta-learn a representation from images or their features",
    .description =
        "Finds tasks in the features with a sparse autoencoder, and meta-trains a small learner on them. The\n"
        "learner's input projection is the representation: see `kindred project`. Several inputs are stacked.\n"
        "From images, it trains on the patch mean and finds the tasks in the class token. With feature files,\n"
        "--encoder and --pool record what made them, so that the model can take images.\n\n"
        "Recipes: warm is a short run from a closed-form start; paper is the paper's learner and schedule;\n"
        "direct is the closed form alone, a control that does no meta-learning.",
    .example = "kindred train photos.mean.npy --tasks-from photos.cls.npy -o model.safetensors",
    .fewest_operands = 1,
    .most_operands = SIZE_MAX,
    .needs_output = true,
    .spreads = true,
    .options = options,
    .check = check_options,
    .run = run_job};

#include "report/findings.h"

#include "report/verdicts.h"

#include <math.h>
#include <stdarg.h>

/* The settings in which a rival lost are listed only if there are at most this many. */
static constexpr size_t MAX_LISTED_COUNT = 4;

typedef struct findings_writer {
    kd_arena *arena;
    const kd_scores *scores;
    const kd_score *begin, *end;
    json_t *sections;
    const char *heading; /* of the current section */
    json_t *sentences;   /* of the current section; NULL until it has one */
} findings_writer;

/* Returns an empty string when out of memory, which the arena records. */
[[gnu::format(printf, 2, 3)]] static const char *format_text(const findings_writer *writer, const char *format, ...) {
    char *text;
    va_list arguments;
    va_start(arguments);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    text = kd_arena_adopt(writer->arena, length < 0 ? nullptr : text);
    return text ? text : "";
}

static void begin_section(findings_writer *writer, const char *heading) {
    writer->heading = heading;
    writer->sentences = nullptr;
}

static void add_sentence(findings_writer *writer, const char *sentence) {
    if (!writer->sentences) {
        json_t *section = json_pack("{s:o, s:[]}", "heading", kd_json_from_text(writer->heading), "sentences");
        writer->sections = kd_json_append(writer->sections, section);
        writer->sentences = writer->sections ? json_object_get(section, "sentences") : nullptr;
    }
    writer->arena->has_failed |= json_array_append_new(writer->sentences, kd_json_from_text(sentence)) != 0;
}

static const char *format_setting(const findings_writer *writer, const kd_score *score) {
    return format_text(writer, *score->encoder ? "%s (%s)" : "%s%s", kd_format_score_title(writer->arena, score),
                       score->encoder);
}

static const char *append_item(const findings_writer *writer, const char *list, const char *item) {
    return format_text(writer, "%s%s%s", list, *list ? "; " : "", item);
}

static double get_mean_score(const kd_score *score) {
    return score ? kd_seed_estimates_average(&score->score).value : NAN;
}

/* Lists the changes from the base that have `verdict`, over the encoders of the evaluation and metric of `first`.
 * Returns an empty string unless `first` is the first of them. */
static const char *format_changes(const findings_writer *writer, const kd_score *first, kd_verdict verdict) {
    const char *changes = "";
    for (const kd_score *score = writer->begin; score < writer->end; score++) {
        if (score->role != KD_MAIN || *score->part || score->metric != first->metric ||
            strcmp(score->evaluation, first->evaluation) != 0 || score->verdict_against_base != verdict)
            continue;
        if (!*changes && score != first)
            break;
        int digit_count = score->metric->digit_count;
        double base_score = get_mean_score(kd_find_counterpart(writer->scores, score, KD_BASE));
        changes =
            format_text(writer, "%s%s from %.*f to %.*f%s%s", changes, *changes ? ", and" : "", digit_count, base_score,
                        digit_count, get_mean_score(score), *score->encoder ? " with " : "", score->encoder);
    }
    return changes;
}

/* Adds one sentence for each evaluation that has `verdict` with some encoder. */
static void describe_changes(findings_writer *writer, kd_verdict verdict) {
    static const char *const verbs[KD_VERDICT_COUNT] = {[KD_UNTESTED] = "went, without a test,",
                                                        [KD_BETTER] = "rose",
                                                        [KD_WORSE] = "fell",
                                                        [KD_UNCLEAR] = "went, within its uncertainty,"};
    for (const kd_score *score = writer->begin; score < writer->end; score++) {
        if (!kd_is_headline(score) || score->role != KD_MAIN)
            continue;
        const char *changes = format_changes(writer, score, verdict);
        if (*changes)
            add_sentence(writer, format_text(writer, "%s: %s %s%s.", score->evaluation, score->metric->label,
                                             verbs[verdict], changes));
    }
}

/* Lists the ROIs and groups of trials in which the main representation is worse than the base. */
static void describe_worse_parts(findings_writer *writer) {
    const char *parts = "";
    for (const kd_score *score = writer->begin; score < writer->end; score++)
        if (score->role == KD_MAIN && score->metric->figure && *score->part && score->verdict_against_base == KD_WORSE)
            parts = append_item(writer, parts, format_setting(writer, score));
    if (*parts)
        add_sentence(writer, format_text(writer, "It was worse in these parts: %s.", parts));
}

/* Returns text such as "better in 2 and worse in 1", which leaves out the counts of 0. */
static const char *format_counts(const findings_writer *writer, const size_t counts[KD_VERDICT_COUNT],
                                 const char *const labels[KD_VERDICT_COUNT]) {
    static const kd_verdict order[] = {KD_BETTER, KD_WORSE, KD_UNCLEAR, KD_UNTESTED};
    const char *text = "", *last = "";
    for (size_t i = 0; i < KD_LENGTH(order); i++) {
        if (counts[order[i]] == 0)
            continue;
        text = format_text(writer, "%s%s%s", text, *text ? ", " : "", last);
        last = format_text(writer, "%s in %zu", labels[order[i]], counts[order[i]]);
    }
    return format_text(writer, "%s%s%s", text, *text ? " and " : "", last);
}

static void summarise_main(findings_writer *writer) {
    static const char *const labels[KD_VERDICT_COUNT] = {"untested", "better", "worse", "not clearly different"};
    size_t counts[KD_VERDICT_COUNT] = {}, comparison_count = 0;
    const char *base_name = "";
    for (const kd_score *score = writer->begin; score < writer->end; score++) {
        if (score->role == KD_BASE)
            base_name = score->name;
        if (score->role == KD_MAIN && kd_is_headline(score)) {
            comparison_count++;
            counts[score->verdict_against_base]++;
        }
    }
    for (const kd_score *score = writer->begin; comparison_count == 0 && score < writer->end; score++)
        if (score->role == KD_BASE && kd_is_headline(score))
            add_sentence(writer,
                         format_text(writer, "%s: “%s” has a %s of %.*f.", format_setting(writer, score), score->name,
                                     score->metric->label, score->metric->digit_count, get_mean_score(score)));
    if (comparison_count > 0)
        add_sentence(writer, format_text(writer, "Compared with “%s”, “%s” was %s of %s.", base_name,
                                         writer->scores->main, format_counts(writer, counts, labels),
                                         kd_format_count(comparison_count, "comparison").text));
}

/* The two highest scores of one setting. */
typedef struct setting_leaders {
    const kd_score *first, *second;
    size_t representation_count;
    bool has_clear_difference; /* between any two of its representations */
} setting_leaders;

static bool is_clear(kd_verdict verdict) {
    return verdict == KD_BETTER || verdict == KD_WORSE;
}

static setting_leaders find_leaders(const findings_writer *writer, const kd_score *base) {
    setting_leaders leaders = {};
    for (const kd_score *score = writer->begin; score < writer->end; score++) {
        if (!kd_have_same_setting(score, base))
            continue;
        leaders.representation_count++;
        leaders.has_clear_difference |= is_clear(score->verdict_against_base) || is_clear(score->verdict_against_main);
        if (!leaders.first || get_mean_score(score) > get_mean_score(leaders.first)) {
            leaders.second = leaders.first;
            leaders.first = score;
        } else if (!leaders.second || get_mean_score(score) > get_mean_score(leaders.second)) {
            leaders.second = score;
        }
    }
    return leaders;
}

static const char *format_lead(setting_leaders leaders) {
    const kd_score *pair[] = {leaders.first, leaders.second};
    kd_verdict verdict = KD_UNTESTED;
    for (size_t i = 0; i < 2; i++) {
        if (pair[i]->role == KD_BASE)
            verdict = pair[1 - i]->verdict_against_base;
        else if (pair[i]->role == KD_MAIN && pair[1 - i]->role != KD_BASE)
            verdict = pair[1 - i]->verdict_against_main;
    }
    if (verdict == KD_UNTESTED)
        return "was not tested";
    return is_clear(verdict) ? "is clear" : "is not clear";
}

/* Among three or more representations, names the one with the highest score in each setting where some differ. */
static void name_leaders(findings_writer *writer) {
    for (const kd_score *base = writer->begin; base < writer->end; base++) {
        setting_leaders leaders =
            base->role == KD_BASE && kd_is_headline(base) ? find_leaders(writer, base) : (setting_leaders){};
        if (leaders.representation_count < 3)
            continue;
        const char *setting = format_setting(writer, base);
        int digit_count = base->metric->digit_count;
        if (leaders.has_clear_difference)
            add_sentence(
                writer,
                format_text(writer,
                            "%s: of %zu representations, “%s” had the highest %s, %.*f. Its lead over “%s” (%.*f) %s.",
                            setting, leaders.representation_count, leaders.first->name, base->metric->label,
                            digit_count, get_mean_score(leaders.first), leaders.second->name, digit_count,
                            get_mean_score(leaders.second), format_lead(leaders)));
        else
            add_sentence(writer,
                         format_text(writer,
                                     "%s: none of the other %zu representations differed clearly from “%s” in %s.",
                                     setting, leaders.representation_count - 1, base->name, base->metric->label));
    }
}

/* Lists the rivals that have `verdict` against the base, in each setting. */
static void list_rivals(findings_writer *writer, kd_verdict verdict) {
    for (const kd_score *base = writer->begin; base < writer->end; base++) {
        const char *names = "";
        for (const kd_score *score = writer->begin;
             base->role == KD_BASE && kd_is_headline(base) && score < writer->end; score++)
            if (score->role == KD_RIVAL && score->verdict_against_base == verdict && kd_have_same_setting(score, base))
                names = append_item(
                    writer, names,
                    format_text(writer, "“%s” (%.*f)", score->name, score->metric->digit_count, get_mean_score(score)));
        if (*names)
            add_sentence(writer, format_text(writer, "%s: these were %s than “%s”: %s.", format_setting(writer, base),
                                             verdict == KD_BETTER ? "better" : "worse", base->name, names));
    }
}

static void compare_with_base(findings_writer *writer) {
    bool is_main_best = writer->scores->is_main_best;
    begin_section(writer, "In short");
    if (is_main_best)
        name_leaders(writer);
    summarise_main(writer);
    begin_section(writer, "Where it helped");
    describe_changes(writer, KD_BETTER);
    begin_section(writer, "Where it did harm");
    describe_changes(writer, KD_WORSE);
    describe_worse_parts(writer);
    begin_section(writer, "Where the result is unclear");
    describe_changes(writer, KD_UNCLEAR);
    describe_changes(writer, KD_UNTESTED);
    begin_section(writer, is_main_best ? "The other representations" : "Among all representations");
    if (!is_main_best)
        name_leaders(writer);
    for (kd_verdict verdict = KD_BETTER; is_main_best && verdict <= KD_WORSE; verdict++)
        list_rivals(writer, verdict);
}

/* Does nothing unless `first` is the rival's first score. */
static void compare_with_rival(findings_writer *writer, const kd_score *first) {
    static const char *const labels[KD_VERDICT_COUNT] = {"untested", "ahead", "behind", "not clearly different"};
    static const kd_verdict opposites[KD_VERDICT_COUNT] = {KD_UNTESTED, KD_WORSE, KD_BETTER, KD_UNCLEAR};
    size_t counts[KD_VERDICT_COUNT] = {}, comparison_count = 0;
    const char *settings[KD_VERDICT_COUNT] = {"", "", "", ""};
    for (const kd_score *score = writer->begin; score < writer->end; score++) {
        if (score->role != KD_RIVAL || !kd_is_headline(score) || score->against_main.seed_count == 0 ||
            strcmp(score->name, first->name) != 0)
            continue;
        if (score < first)
            return;
        kd_verdict verdict = opposites[score->verdict_against_main];
        comparison_count++;
        counts[verdict]++;
        settings[verdict] = append_item(writer, settings[verdict], format_setting(writer, score));
    }
    bool lists_wins = counts[KD_BETTER] > 0 && counts[KD_BETTER] <= MAX_LISTED_COUNT;
    const char *wins = lists_wins ? format_text(writer, " Ahead in: %s.", settings[KD_BETTER]) : "";
    const char *losses = counts[KD_WORSE] > 0 ? format_text(writer, " Behind in: %s.", settings[KD_WORSE]) : "";
    add_sentence(writer, format_text(writer, "Against “%s”, it was %s of %s.%s%s", first->name,
                                     format_counts(writer, counts, labels),
                                     kd_format_count(comparison_count, "comparison").text, wins, losses));
}

/* Returns the main score's verdict against its setting's controls: better than all of them, or worse than one. Sets
 * `*best` to the control with the highest score, or NULL if there is none. */
static kd_verdict judge_against_controls(const kd_score **best, const findings_writer *writer,
                                         const kd_score *main_score) {
    size_t counts[KD_VERDICT_COUNT] = {};
    *best = nullptr;
    for (const kd_score *score = writer->begin; score < writer->end; score++) {
        if (score->role != KD_CONTROL || !kd_have_same_setting(score, main_score))
            continue;
        counts[score->verdict_against_main]++;
        *best = !*best || get_mean_score(score) > get_mean_score(*best) ? score : *best;
    }
    if (counts[KD_BETTER] > 0)
        return KD_WORSE;
    if (counts[KD_UNTESTED] > 0)
        return KD_UNTESTED;
    return counts[KD_UNCLEAR] > 0 ? KD_UNCLEAR : KD_BETTER;
}

static void compare_with_controls(findings_writer *writer) {
    static const char *const labels[KD_VERDICT_COUNT] = {"untested", "ahead of all", "behind at least one",
                                                         "not clearly ahead of all"};
    size_t counts[KD_VERDICT_COUNT] = {}, comparison_count = 0;
    const char *losses = "";
    for (const kd_score *score = writer->begin, *control; score < writer->end; score++) {
        if (score->role != KD_MAIN || !kd_is_headline(score))
            continue;
        kd_verdict verdict = judge_against_controls(&control, writer, score);
        if (!control)
            continue;
        comparison_count++;
        counts[verdict]++;
        if (get_mean_score(score) <= get_mean_score(control))
            losses = append_item(writer, losses,
                                 format_text(writer, "“%s” in %s", control->name, format_setting(writer, score)));
    }
    if (comparison_count == 0)
        return;
    const char *exceptions = *losses ? format_text(writer, " These had an estimate at least as high: %s.", losses)
                                     : " No control had an estimate as high.";
    const char *verdicts =
        counts[KD_UNTESTED] == comparison_count
            ? "Its differences from the controls were not tested."
            : format_text(writer, "Against the controls, it was %s of %s.", format_counts(writer, counts, labels),
                          kd_format_count(comparison_count, "comparison").text);
    add_sentence(writer, format_text(writer, "%s%s", verdicts, exceptions));
}

static bool have_same_learner(const kd_evaluation_run *first, const kd_evaluation_run *second) {
    return strcmp(first->name, second->name) == 0 && strcmp(first->encoder, second->encoder) == 0 &&
           strcmp(first->learner, second->learner) == 0;
}

/* Averages over the seeds of the learner of `first`. Does nothing unless `first` is that learner's first run. */
static void describe_feedback(findings_writer *writer, const kd_evaluation_run *first) {
    static const char *const conditions[] = {"feedback", "shuffled feedback"};
    const kd_scores *scores = writer->scores;
    kd_seed_estimates accuracies[KD_LENGTH(conditions)] = {};
    for (const kd_evaluation_run *run = scores->runs; run < scores->runs + scores->run_count; run++) {
        if (run->measure->subject != KD_SUBJECT_LEARNER || !have_same_learner(run, first))
            continue;
        if (run < first)
            return;
        for (size_t i = 0; i < KD_LENGTH(conditions); i++) {
            const kd_field *accuracy =
                kd_result_find_field(run->result, (kd_coordinates){.condition = conditions[i]}, "accuracy");
            if (accuracy)
                kd_seed_estimates_add(&accuracies[i], kd_scale_field(accuracy, 100), NAN);
        }
    }
    if (accuracies[0].seed_count > 0)
        add_sentence(writer,
                     format_text(writer,
                                 "“%s”%s%s got %.1f%% of the trials right, and %.1f%% with its feedback shuffled.",
                                 first->learner, *first->encoder ? " with " : "", first->encoder,
                                 kd_seed_estimates_average(&accuracies[0]).value,
                                 kd_seed_estimates_average(&accuracies[1]).value));
}

static void describe_training(findings_writer *writer, json_t *training) {
    json_t *record = json_object_get(training, "result");
    json_t *initial_accuracy = json_object_get(json_array_get(json_object_get(record, "history"), 0), "accuracy");
    json_t *final_accuracy = json_object_get(record, "validation_accuracy");
    size_t task_count = (size_t)json_integer_value(json_object_get(record, "tasks"));
    size_t image_count = (size_t)json_integer_value(json_object_get(record, "training_images"));
    add_sentence(writer,
                 format_text(writer, "“%s” had %s on %s.", kd_get_json_string(training, "learner"),
                             kd_format_count(task_count, "task").text, kd_format_count(image_count, "image").text));
    if (json_is_real(final_accuracy))
        add_sentence(writer,
                     format_text(writer, "Its accuracy on held-out images went from %.1f%% to %.1f%%.",
                                 100 * json_number_value(initial_accuracy), 100 * json_real_value(final_accuracy)));
    add_sentence(writer, "No human data was scored, so this does not say whether it agrees better with people.");
}

/* Lists each distinct warning of the steps once. */
static void list_warnings(findings_writer *writer, json_t *steps) {
    size_t step_index, note_index;
    json_t *step, *note, *listed_warnings = json_object();
    json_array_foreach(steps, step_index, step) {
        json_array_foreach(json_object_get(step, "notes"), note_index, note) {
            const char *warning = json_is_string(note) ? json_string_value(note) : "";
            if (!json_object_get(listed_warnings, warning))
                add_sentence(writer,
                             format_text(writer, "In the step “%s”: %s.", kd_get_json_string(step, "step"), warning));
            writer->arena->has_failed |= json_object_set_new(listed_warnings, warning, json_true()) != 0;
        }
    }
    json_decref(listed_warnings);
}

json_t *kd_describe_findings(kd_scores *scores, json_t *results) {
    findings_writer writer = {.arena = &scores->arena,
                              .scores = scores,
                              .begin = scores->all,
                              .end = scores->all + scores->count,
                              .sections = json_array()};
    json_t *training = json_array_get(json_object_get(results, "trainings"), 0);
    compare_with_base(&writer);
    begin_section(&writer, "Beside its rivals");
    for (const kd_score *score = writer.begin; score < writer.end; score++)
        if (score->role == KD_RIVAL && kd_is_headline(score) && score->against_main.seed_count > 0)
            compare_with_rival(&writer, score);
    compare_with_controls(&writer);
    begin_section(&writer, "Within an episode");
    for (const kd_evaluation_run *run = scores->runs; run < scores->runs + scores->run_count; run++)
        if (!writer.sentences || (scores->main && strcmp(run->learner, scores->main) == 0))
            describe_feedback(&writer, run);
    begin_section(&writer, "Training");
    if (training && scores->count == 0)
        describe_training(&writer, training);
    begin_section(&writer, KD_REMARKS_HEADING);
    list_warnings(&writer, json_object_get(results, "steps"));
    if (!scores->arena.has_failed)
        return writer.sections;
    json_decref(writer.sections);
    return nullptr;
}

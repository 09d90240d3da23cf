#include "report/text.h"

#include "formats/result_json.h"

#include <kindred/jobs.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

int kd_print_text(FILE *out, const char *text) {
    int length = 0;
    for (; text[length]; length++)
        fputc((unsigned char)text[length] < ' ' ? '?' : text[length], out);
    return length;
}

static void print_value(FILE *out, json_t *value) {
    constexpr size_t MAX_PRINTED_LIST_LENGTH = 4;
    if (json_is_string(value))
        kd_print_text(out, json_string_value(value));
    else if (json_is_null(value))
        fprintf(out, "none");
    else if (json_array_size(value) > MAX_PRINTED_LIST_LENGTH || json_is_object(json_array_get(value, 0)))
        fprintf(out, "%zu entries (see --json)", json_array_size(value));
    else
        json_dumpf(value, out, JSON_ENCODE_ANY | JSON_REAL_PRECISION(5));
}

static void print_key(FILE *out, const char *key, int indent) {
    fprintf(out, "%*s", indent, "");
    int column = indent + kd_print_text(out, key);
    fprintf(out, "%*s", column < 32 ? 33 - column : 1, "");
}

static void print_object(FILE *out, json_t *result) {
    const char *key, *inner_key;
    json_t *value, *inner_value;
    json_object_foreach(result, key, value) {
        if (json_is_object(value))
            kd_print_text(out, key);
        else {
            print_key(out, key, 0);
            print_value(out, value);
        }
        json_object_foreach(value, inner_key, inner_value) {
            fputc('\n', out);
            print_key(out, inner_key, 2);
            print_value(out, inner_value);
        }
        fputc('\n', out);
    }
}

static kd_count_text format_count_field(json_t *record, const char *key) {
    return kd_with_commas((size_t)json_integer_value(json_object_get(record, key)));
}

static void print_training(FILE *out, json_t *record) {
    json_t *accuracy = json_object_get(record, "validation_accuracy");
    json_t *initial_accuracy = json_object_get(json_array_get(json_object_get(record, "history"), 0), "accuracy");
    double seconds = json_number_value(json_object_get(record, "train_seconds"));
    fprintf(out, "%s tasks on %s training images", format_count_field(record, "tasks").text,
            format_count_field(record, "training_images").text);
    bool is_multitask = json_object_get(record, "images_seen");
    if (seconds > 0)
        fprintf(out, "; %s %s in %.1f s.\n", format_count_field(record, is_multitask ? "images_seen" : "episodes").text,
                is_multitask ? "images" : "episodes", seconds);
    else
        fprintf(out, "; no meta-learning.\n");
    if (json_is_real(accuracy))
        fprintf(out, "Accuracy %s %s held-out images: %.3f, from %.3f at the start.\n",
                is_multitask ? "over all tasks on" : "within episodes of",
                format_count_field(record, "validation_images").text, json_real_value(accuracy),
                json_real_value(initial_accuracy));
}

static void print_line(FILE *out, const char *prefix, json_t *text, const char *suffix) {
    if (!json_is_string(text))
        return;
    fprintf(out, "%s", prefix);
    kd_print_text(out, json_string_value(text));
    fprintf(out, "%s\n", suffix);
}

static void print_similar(FILE *out, json_t *document) {
    size_t i;
    json_t *neighbour;
    json_array_foreach(json_object_get(document, "similar"), i, neighbour) {
        fprintf(out, "%6.3f", json_number_value(json_object_get(neighbour, "similarity")));
        print_line(out, "  ", json_object_get(neighbour, "id"), "");
    }
}

static void print_odd(FILE *out, json_t *document) {
    json_t *probabilities = json_object_get(document, "probabilities"), *image;
    double max_probability = 0;
    size_t i;
    for (i = 0; i < 3; i++)
        max_probability = fmax(max_probability, json_number_value(json_array_get(probabilities, i)));
    json_array_foreach(json_object_get(document, "images"), i, image) {
        double probability = json_number_value(json_array_get(probabilities, i));
        fprintf(out, "%.3f", probability);
        print_line(out, "  ", image, probability == max_probability ? "  <- the odd one out" : "");
    }
}

static void print_study(FILE *out, json_t *document) {
    size_t i;
    json_t *entry, *findings = json_object_get(document, "findings");
    json_array_foreach(findings ? nullptr : json_object_get(document, "steps"), i, entry) {
        print_line(out, json_is_true(json_object_get(entry, "cached")) ? "cached  " : "to do   ",
                   json_object_get(entry, "step"), "");
    }
    json_array_foreach(findings, i, entry) {
        size_t j;
        json_t *sentence;
        print_line(out, "", json_object_get(entry, "heading"), ":");
        json_array_foreach(json_object_get(entry, "sentences"), j, sentence) {
            print_line(out, "  ", sentence, "");
        }
    }
    print_line(out, "", json_object_get(document, "summary"), "");
}

static void print_data_sets(FILE *out, json_t *document) {
    size_t i;
    json_t *entry;
    json_array_foreach(json_object_get(document, "data_sets"), i, entry) {
        fprintf(out, "%-18s%-10s", json_string_value(json_object_get(entry, "name")),
                json_string_value(json_object_get(entry, "state")));
        print_line(out, "", json_object_get(entry, "about"), "");
    }
    print_line(out, "Data directory: ", json_object_get(document, "data"), "");
}

static void print_job_result(FILE *out, const kd_job *job, json_t *document, const kd_result *result, bool is_quiet) {
    static const struct {
        const char *job;
        void (*print)(FILE *, json_t *);
    } printers[] = {{"similar", print_similar},
                    {"odd", print_odd},
                    {"info", print_object},
                    {"run", print_study},
                    {"fetch", print_data_sets}};
    if (json_is_true(json_object_get(document, "simulated")))
        fprintf(out, "SIMULATED DATA: no real images or people.\n\n");
    if (result)
        kd_print_evaluation(out, result);
    for (size_t i = 0; i < sizeof printers / sizeof *printers; i++)
        if (strcmp(job->name, printers[i].job) == 0)
            printers[i].print(out, document);
    if (is_quiet)
        return;
    if (strcmp(job->name, "train") == 0)
        print_training(out, document);
    size_t i;
    json_t *output;
    json_array_foreach(json_object_get(document, "outputs"), i, output) {
        print_line(out, "Wrote ", output, "");
    }
    print_line(out, "Wrote ", json_object_get(document, "output"), "");
    print_line(out, "Wrote ", json_object_get(document, "report"), "");
}

kd_status kd_answer_text(char **text, const kd_job *job, const char *json, bool quiet, kd_error *error) {
    char *buffer = nullptr;
    size_t length;
    json_t *document = json_loads(json, 0, nullptr);
    kd_result *result = nullptr;
    bool has_result = job->evaluation || strcmp(job->name, "demo") == 0;
    bool is_parsed = document && (!has_result || kd_result_from_json(&result, document, nullptr) == KD_OK);
    FILE *out = is_parsed ? open_memstream(&buffer, &length) : nullptr;
    locale_t previous_locale = kd_push_c_locale();
    if (out)
        print_job_result(out, job, document, result, quiet);
    kd_pop_locale(previous_locale);
    kd_result_free(result);
    json_decref(document);
    KD_CHECK(KD_ALLOCATED(out && fclose(out) == 0 && buffer, error));
    *text = buffer;
    return KD_OK;
}

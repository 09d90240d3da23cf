#include "terminal.h"

#include "signals.h"

#include <string.h>
#include <time.h>
#include <unistd.h>

/* Seconds between updates: of the bar on a terminal, and of the lines in a log. */
static constexpr double BAR_INTERVAL_SECONDS = 0.2;
static constexpr double LOG_INTERVAL_SECONDS = 5.0;

static struct {
    char stage[256];
    double start_time, last_update_time;
    size_t initial_done_count, done_count;
    bool is_terminal, is_bar_visible;
} display;

static double get_monotonic_seconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

void clear_progress(void) {
    if (display.is_bar_visible)
        fputs("\r\033[K", stderr);
    display.is_bar_visible = false;
}

void print_message(const char *text) {
    clear_progress();
    for (const char *prefix = "kindred: "; *text; prefix = "         ") {
        size_t length = strcspn(text, "\n");
        fprintf(stderr, "%s%.*s\n", prefix, (int)length, text);
        text += length + (text[length] != '\0');
    }
}

static void print_progress(const kd_progress *progress, double elapsed_seconds) {
    double fraction = (double)progress->done / (double)progress->total;
    double rate = (double)(progress->done - display.initial_done_count) / elapsed_seconds;
    size_t remaining_seconds = (size_t)((double)(progress->total - progress->done) / rate + 0.5);
    clear_progress();
    fprintf(stderr, "%s ", progress->stage);
    if (display.is_terminal)
        fprintf(stderr, "[%-16.*s] ", (int)(fraction * 16), "################");
    fprintf(stderr, "%.0f%%, ", 100 * fraction);
    if (rate >= 10)
        fprintf(stderr, "%s", kd_with_commas((size_t)rate).text);
    else
        fprintf(stderr, "%.2g", rate);
    fprintf(stderr, " %s/s, %zu:%02zu:%02zu left%s", progress->unit, remaining_seconds / 3600,
            remaining_seconds / 60 % 60, remaining_seconds % 60, display.is_terminal ? "" : "\n");
    display.is_bar_visible = display.is_terminal;
}

static bool handle_progress(void *user, const kd_progress *progress) {
    const command_line *command = user;
    double time = get_monotonic_seconds(), interval = display.is_terminal ? BAR_INTERVAL_SECONDS : LOG_INTERVAL_SECONDS;
    if (strcmp(display.stage, progress->stage) != 0 || progress->done < display.done_count) {
        snprintf(display.stage, sizeof display.stage, "%s", progress->stage);
        display.start_time = time;
        display.last_update_time =
            display.is_terminal ? time : time - interval + 1; /* a log's first line comes after a second */
        display.initial_done_count = progress->done;
    }
    if (!command->is_quiet && !command->is_silent && time - display.last_update_time >= interval &&
        progress->done > display.initial_done_count) {
        print_progress(progress, time - display.start_time);
        display.last_update_time = time;
    }
    display.done_count = progress->done;
    return !is_interrupted();
}

static void handle_warning(void *user, const char *text) {
    if (!((const command_line *)user)->is_silent)
        print_message(text);
}

void attach_terminal(command_line *command) {
    display.is_terminal = isatty(STDERR_FILENO);
    command->context.progress = handle_progress;
    command->context.note = handle_warning;
    command->context.user = command;
}

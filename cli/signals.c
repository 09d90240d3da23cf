#include "signals.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>

static constexpr int EXITING = -1;
static constexpr suseconds_t GRACE_MICROSECONDS = 600'000;
static constexpr suseconds_t RETRY_MICROSECONDS = 10'000;

/* If another rank exited first, the launcher would kill rank 0 while it writes the checkpoint. */
static constexpr time_t EXTRA_SECONDS_OF_OTHER_RANKS = 10;

static atomic_bool has_signal;
static atomic_int writer_count; /* or EXITING */
static struct itimerval grace_timer = {.it_value.tv_usec = GRACE_MICROSECONDS,
                                       .it_interval.tv_usec = RETRY_MICROSECONDS};

static void exit_with_message(const char *message) {
    (void)!write(STDERR_FILENO, message, strlen(message));
    _exit(EXIT_FAILURE);
}

static void handle_grace_timeout(int) {
    if (atomic_compare_exchange_strong(&writer_count, &(int){0}, EXITING))
        exit_with_message(isatty(STDERR_FILENO) ? "\r\033[Kkindred: interrupted\n" : "kindred: interrupted\n");
}

static void handle_interrupt(int) {
    if (atomic_exchange(&has_signal, true))
        return;
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = handle_grace_timeout, .sa_flags = SA_RESTART}, nullptr);
    setitimer(ITIMER_REAL, &grace_timer, nullptr);
}

/* Input files are memory-mapped, so a failed read raises SIGBUS. */
static void handle_bus_error(int) {
    exit_with_message("kindred: an input file was cut short, or its disk failed, while it was being read\n");
}

static bool count_writer(void *, bool is_writing) {
    int count = writer_count;
    while (count == EXITING || !atomic_compare_exchange_weak(&writer_count, &count, count + (is_writing ? 1 : -1)))
        if (count == EXITING)
            pause();
    return !has_signal;
}

bool is_interrupted(void) {
    return has_signal;
}

void handle_signals(command_line *command) {
    grace_timer.it_value.tv_sec = command->is_silent ? EXTRA_SECONDS_OF_OTHER_RANKS : 0;
    struct sigaction action = {.sa_handler = handle_interrupt, .sa_flags = SA_RESTART};
    sigaction(SIGINT, &action, nullptr);
    sigaction(SIGTERM, &action, nullptr);
    signal(SIGBUS, handle_bus_error);
    signal(SIGXFSZ, SIG_IGN); /* exceeding the file size limit then fails the write with EFBIG */
    command->context.writing = count_writer;
}

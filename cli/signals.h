/* The handling of signals. */
#ifndef KINDRED_CLI_SIGNALS_H
#define KINDRED_CLI_SIGNALS_H

#include "command.h"

/* Installs the signal handlers and the context's `writing` callback. SIGINT and SIGTERM then cancel the job. If it does
 * not stop within a grace period, the process exits as soon as no file is being written. */
void handle_signals(command_line *command);

bool is_interrupted(void);

#endif

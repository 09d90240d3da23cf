/* Progress and messages on standard error. */
#ifndef KINDRED_CLI_TERMINAL_H
#define KINDRED_CLI_TERMINAL_H

#include "command.h"

/* Installs the context's callbacks for progress and warnings. */
void attach_terminal(command_line *command);

/* Clears the progress bar. Call before printing anything else. */
void clear_progress(void);

/* Prints "kindred: ", then the text with its later lines indented. */
void print_message(const char *text);

#endif

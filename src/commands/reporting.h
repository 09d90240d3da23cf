/* The HTML report of a single call. */
#ifndef KD_COMMANDS_REPORTING_H
#define KD_COMMANDS_REPORTING_H

#include "commands/call.h"

/* Fails unless the page of --report, if any, can be written. */
kd_status kd_check_report(kd_call *call);

/* Writes that page from the call's JSON, which is that of an evaluation or a training. `learner` names the model, and
 * may be NULL. */
kd_status kd_write_report(kd_call *call, const char *learner);

#endif

/* A kd_result as JSON, in both directions. docs/json.md describes the layout. */
#ifndef KD_FORMATS_RESULT_JSON_H
#define KD_FORMATS_RESULT_JSON_H

#include "core/result.h"
#include "formats/json.h"

/* Returns NULL when out of memory. */
json_t *kd_result_to_json(const kd_result *result);

/* Restores everything but the tidy table, for results that come from a study's cache or from another rank. Objects and
 * lists that are no part of a result are ignored. */
kd_status kd_result_from_json(kd_result **out, json_t *json, kd_error *error);

#endif
